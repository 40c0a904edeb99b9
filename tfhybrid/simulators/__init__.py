"""SciPy's versions of the presets."""
