"""The models, and a module of simulators for each family of presets."""

import sys

from tfhybrid.simulators import (
    damage_response,
    dose_response,
    drug_combinations,
    go_or_grow,
    net_proliferation,
)
from tfhybrid.zoo import drug_action
from tfhybrid.zoo.cmct import CMCT
from tfhybrid.zoo.model_files import from_file, from_preset, presets
from tfhybrid.zoo.pgnniv import PGNNIV
from tfhybrid.zoo.ude import UDE
from tfhybrid.zoo.upinn import UPINN

__all__ = [
    "CMCT",
    "PGNNIV",
    "UDE",
    "UPINN",
    "damage_response",
    "dose_response",
    "drug_action",
    "drug_combinations",
    "from_file",
    "from_preset",
    "go_or_grow",
    "net_proliferation",
    "presets",
]

# The simulators are also imported from here, as in `from tfhybrid.zoo.go_or_grow import LAWS`.
for _module in (damage_response, dose_response, drug_combinations, go_or_grow, net_proliferation):
    sys.modules[_module.__name__.replace(".simulators.", ".zoo.")] = _module
