"""Opening a saved model, with a plain message for a file that cannot be."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfhybrid.errors import InputError
from tfhybrid.saving import storage


def load_model(path: str | os.PathLike[str], compile: bool = True) -> Any:
    """Do as `keras.saving.load_model` does in its safe mode, once the file has been checked."""
    try:
        if Path(path).is_dir():  # as `save(zipped=False)` writes
            config = json.loads(Path(path, "config.json").read_bytes())
        else:
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(f"{damaged} fails its checksum")
                config = json.loads(archive.read("config.json"))
        storage.check_format((config.get("build_config") or {}).get("format", 0))
    except OSError as error:
        raise InputError(f"Cannot load {path}: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"Cannot load {path}. {error}") from None
    except Exception as error:  # a damaged archive raises many kinds
        raise InputError(
            f"Cannot load {path}: it is damaged, or no .keras file ({error})."
        ) from None
    try:
        return keras.saving.load_model(Path(path).resolve(), compile=compile, safe_mode=True)
    except Exception as error:  # and so does Keras
        raise InputError(f"Cannot load {path}: {error}") from None
