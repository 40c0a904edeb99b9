"""`.keras` files and SavedModels."""
