"""Check and time what `export_steps.py` wrote, on JAX's default device. It needs no TensorFlow.

Usage: python scripts/gpu/run_steps.py FOLDER
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend.backend import get_backend

jax.config.update("jax_enable_x64", True)
device = jax.devices()[0]
print(
    f"{device.device_kind}: step | compilation | one call | largest difference over largest value"
)
for path in sorted(Path(sys.argv[1]).glob("*.mlir")):
    stored, began = np.load(path.with_suffix(".npz")), time.perf_counter()
    program = get_backend().compile_and_load(path.read_text(), [device])
    point, seconds = jax.device_put(stored["point"], device), [time.perf_counter() - began]
    for _ in range(6):
        began = time.perf_counter()
        (rows,) = jax.block_until_ready(program.execute([point]))
        seconds.append(time.perf_counter() - began)
    difference = np.abs(np.asarray(rows) - stored["rows"]).max() / np.abs(stored["rows"]).max()
    call = 1e3 * np.median(seconds[2:])
    print(f"{path.stem} | {seconds[0]:.1f} s | {call:.1f} ms | {difference:.0e}")
