"""One description, fitted to many groups of data."""
