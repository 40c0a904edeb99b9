"""Learn the unknown term of a therapy model from measurements."""

from tfhybrid import layers, training, zoo
from tfhybrid.data.files import read_table
from tfhybrid.errors import InputError

__all__ = ["InputError", "layers", "read_table", "training", "zoo"]
