"""Results as files: figures, tables and the report. Import `figures` or `page` to use them."""
