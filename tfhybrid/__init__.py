"""Learn the unknown term of a therapy model from measurements."""

from tfhybrid import layers, training, zoo
from tfhybrid.analysis.support import Extrapolation
from tfhybrid.data.files import read_table
from tfhybrid.data.schedule import Schedule
from tfhybrid.errors import InputError

__all__ = ["Extrapolation", "InputError", "Schedule", "layers", "read_table", "training", "zoo"]
