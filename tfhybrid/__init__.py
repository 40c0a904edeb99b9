"""Learn the unknown term of a therapy model from measurements."""

from tfhybrid import layers, training, zoo
from tfhybrid.data.files import read_table
from tfhybrid.data.schedule import Schedule
from tfhybrid.errors import InputError
from tfhybrid.inference.support import Extrapolation
from tfhybrid.saving.loading import load_model
from tfhybrid.workflows.many.fit_many import fit_many

__all__ = [
    "Extrapolation",
    "InputError",
    "Schedule",
    "fit_many",
    "layers",
    "load_model",
    "read_table",
    "training",
    "zoo",
]
