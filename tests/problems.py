"""Small problems with known answers, which several test files share."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from tfhybrid import zoo

RATE, CAPACITY = 0.03, 1e5
HOURS = np.arange(0, 241, 4.0)


def free(guess, **more):
    return {"guess": guess, "min": 0, **more}


def logistic(time, start=2000.0, rate=RATE):
    return CAPACITY / (1 + (CAPACITY / start - 1) * np.exp(-rate * np.asarray(time)))


def logistic_table(noise=0.0, seed=0):
    errors = noise * np.random.default_rng(seed).normal(size=len(HOURS))
    return pd.DataFrame({"time": HOURS, "N": logistic(HOURS) + errors})


def logistic_model(kind=zoo.UDE, **more):
    return kind({"N": "r*N*(1 - N/K)"}, parameters={"r": free(0.1), "K": free(5e4)}, **more)


def drug_action_model(kind=zoo.UDE, **more):
    return zoo.from_preset("drug_action", model=kind.__name__, **more)


def solve(rates, start, times, method="DOP853"):
    span = times[0], times[-1]
    return solve_ivp(rates, span, start, method, times, rtol=1e-11, atol=1e-14).y


def value(model, name):
    return model.estimates().loc[name, "value"]


def kinds(model):
    return [finding.kind for finding in model.diagnose()]


def drug_names(count):
    return [f"d{i + 1}" for i in range(count)]


def screen_model(table, **description):
    """Return a CMCT that is fitted to a table whose drugs are d1, d2, and so on."""
    model = zoo.CMCT(table.filter(regex=r"^d\d+$").columns, **description)
    model.fit(table, verbose=0)
    return model
