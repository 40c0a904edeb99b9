"""The parts of `PGNNIV`: fitting and predicting fields along one dimension."""
