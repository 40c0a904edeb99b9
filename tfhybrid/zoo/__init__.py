"""The models."""

from tfhybrid.zoo.model_files import from_file, from_preset, presets
from tfhybrid.zoo.ude import UDE
from tfhybrid.zoo.upinn import UPINN

__all__ = ["UDE", "UPINN", "from_file", "from_preset", "presets"]
