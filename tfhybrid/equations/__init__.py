"""Equation text to checked syntax trees to tensors, and the model description."""
