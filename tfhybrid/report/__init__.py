"""Results as files: figures and tables."""
