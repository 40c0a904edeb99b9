"""The models, and a module of simulators for each family of presets."""

from tfhybrid.zoo import damage_response, dose_response, drug_action, net_proliferation
from tfhybrid.zoo.model_files import from_file, from_preset, presets
from tfhybrid.zoo.ude import UDE
from tfhybrid.zoo.upinn import UPINN

__all__ = [
    "UDE",
    "UPINN",
    "damage_response",
    "dose_response",
    "drug_action",
    "from_file",
    "from_preset",
    "net_proliferation",
    "presets",
]
