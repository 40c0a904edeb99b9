"""Time one tool on drug-action tables, in a process of its own. `core.py` runs this.

The clock starts after the imports, and runs from the table to the learned term's values.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np


def ours(kind):
    import tfhybrid

    def fit(table, _, seed):
        model = tfhybrid.zoo.from_preset("drug_action", model=kind, seed=seed)
        model.fit(table, verbose=0)
        if kind == "UPINN":
            model.diagnose()  # its answer is not complete until integration has checked it
        return lambda n: model.term("G", n)["value"].to_numpy()

    return fit


def diffrax(settings):
    import peer_diffrax

    return peer_diffrax.make_fit(peer_diffrax.TUNED[settings])


def deepxde(backend):
    import peer_deepxde

    peer_deepxde.configure(backend)
    return lambda table, _, seed: peer_deepxde.fit(table, seed)


if __name__ == "__main__":
    tool, option, path = sys.argv[1:]
    fit, results = {"ours": ours, "diffrax": diffrax, "deepxde": deepxde}[tool](option), []
    for table, deviation, seed, cells, truth in pickle.loads(Path(path).read_bytes()):
        began = time.perf_counter()
        learned = fit(table, deviation, seed)(cells)
        results.append([time.perf_counter() - began, float(np.mean((learned - truth) ** 2))])
    Path(path).with_suffix(".json").write_text(json.dumps(results))
