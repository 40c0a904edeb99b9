"""The interface of an engine, and what those of equations share."""
