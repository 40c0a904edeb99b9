"""The engine of fields along one dimension."""
