"""A real Dask cluster, with its scheduler and a worker's process on the loopback interface."""

import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from tfhybrid import fit_many, zoo

RATES = np.linspace(0.2, 1, 24)


def test_a_killed_worker_loses_nothing_and_a_second_run_needs_no_worker(tmp_path):
    days, path = np.arange(5.0), tmp_path / "fits"
    tables = [pd.DataFrame({"time": days, "y": np.exp(-k * days)}) for k in RATES]
    tables.append(tables[0].assign(y=np.nan))
    model = zoo.UDE({"y": "-k*y"}, parameters={"k": {"guess": 1, "min": 0}})
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        client = Client(cluster)
        (first,) = client.run(os.getpid).values()

        def kill():
            while not cluster.scheduler.total_occupancy:
                time.sleep(0.01)
            time.sleep(1)  # it is then still importing TensorFlow, with its tasks in hand
            os.kill(first, signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        fits = fit_many(model, tables, client=client, checkpoint=path, verbose=0)
        assert first not in client.run(os.getpid).values()
        np.testing.assert_allclose(fits.estimates(intervals=False)["value"], RATES, rtol=1e-5)
        assert list(fits.failures) == [24]

        cluster.scale(0)
        again = fit_many(model, tables[:-1], client=client, checkpoint=path, verbose=0)
        client.close()
    assert again[3].estimates().loc["k", "value"] == pytest.approx(RATES[3], rel=1e-5)
