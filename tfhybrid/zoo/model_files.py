"""Models from TOML files: the user's own, and the shipped presets."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfhybrid.errors import InputError, suggest
from tfhybrid.zoo.cmct import CMCT
from tfhybrid.zoo.pgnniv import PGNNIV
from tfhybrid.zoo.ude import UDE
from tfhybrid.zoo.upinn import UPINN

_MODELS: dict[str, Callable[..., Any]] = {
    "UDE": UDE,
    "UPINN": UPINN,
    "PGNNIV": PGNNIV,
    "CMCT": CMCT,
}
_PRESETS = Path(__file__).with_name("presets")


def presets() -> list[str]:
    """Return the names of the shipped models."""
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def from_preset(name: str, **overrides: Any) -> Any:
    """Build a shipped model. Overrides are as for `from_file`."""
    if name not in presets():
        raise InputError(f"There is no preset {name!r}. {suggest(name, presets())}")
    return from_file(_PRESETS / f"{name}.toml", **overrides)


def read_toml(path: str | os.PathLike[str], role: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the {role} {path}: {error}") from None


def from_file(path: str | os.PathLike[str], **overrides: Any) -> Any:
    """Build the model that a TOML file describes.

    An override replaces a key. Where both are tables it replaces only the entries that it names,
    and an entry of None is removed.
    """
    description = read_toml(path, "model file")
    if isinstance(table := description.get("table"), dict) and "plate_map" in table:
        table["plate_map"] = str(Path(path).parent / str(table["plate_map"]))
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(description.get(key), dict):
            value = {k: v for k, v in (description[key] | value).items() if v is not None}
        description[key] = value
    kind = str(description.pop("model", "UDE"))
    if kind not in _MODELS:
        raise InputError(f"model: {kind!r} is not a kind of model. {suggest(kind, _MODELS)}")
    return _MODELS[kind](**description)
