"""The engine of ordinary differential equations."""
