"""Integrators, stencils and small networks: tensor functions that know no model."""
