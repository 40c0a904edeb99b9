"""The engine of drug combinations."""
