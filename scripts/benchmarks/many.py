"""`fit_many` beside diffrax and optimistix, and beside a loop over `fit`."""

import time

import numpy as np
import pandas as pd
from isolated import isolated, peak_megabytes

from tfhybrid import fit_many, zoo
from tfhybrid.zoo import drug_action, synthetic

COUNT, NOISE, ROUNDS = 1_000, 0.03, 3
# The peer's quickest setting, as (fits in one vmapped call, threads).
PEERS = {"looped": (1, 1), "looped on two threads": (1, 2), "vmapped": (COUNT, 1)}
PEERS |= {"vmapped by 10, on two threads": (10, 2)}


def drug_actions():
    """Return a table, its noise, a seed, the true cells and the true term for each data set."""
    laws, runs = [(law, drug_action.simulate(law)) for law in drug_action.LAWS.values()], []
    for seed in range(COUNT):
        law, exact = laws[seed % len(laws)]
        table, cells = synthetic.with_noise(exact, ["N", "C"], NOISE, seed), exact["N"].to_numpy()
        runs.append((table, NOISE * exact[["N", "C"]].mean().to_numpy(), seed, cells, law(cells)))
    return runs


def contestant(peer):
    """Return the seconds from the tables to the terms' values, their errors, and the memory."""
    runs = drug_actions()
    if peer:
        import peer_diffrax

        began = time.perf_counter()
        weights = peer_diffrax.fit_all(peer_diffrax.TUNED["quick"], runs, *peer)
        values = [peer_diffrax.learned(w, run[3]) for w, run in zip(weights, runs, strict=True)]
    else:
        began, laws = time.perf_counter(), len(drug_action.LAWS)
        fits = fit_many(
            zoo.from_preset("drug_action", model="UDE"), [r[0] for r in runs], verbose=0
        )
        cells = np.concatenate([run[3] for run in runs[:laws]])
        every = fits.term("G", cells, intervals=False).to_numpy().reshape(COUNT, laws, -1)
        values = every[np.arange(COUNT), np.arange(COUNT) % laws]
    seconds = time.perf_counter() - began
    if not peer:
        assert set(fits.summary()["status"]) == {"converged"}
    errors = np.mean((np.array(values) - [run[4] for run in runs]) ** 2, axis=1)
    return seconds, np.median(errors), np.sum(~(errors <= 1e-2)), peak_megabytes()


def many(_):
    print("tool | seconds | median MSE | runs above 1e-2 | peak memory")
    tools = {"fit_many": None} | PEERS
    rounds = [[isolated(contestant, peer) for peer in tools.values()] for _ in range(ROUNDS)]
    for name, (seconds, error, wrong, memory) in zip(tools, np.median(rounds, 0), strict=True):
        print(f"{name} | {seconds:.1f} s | {error:.1e} | {wrong:.0f} | {memory:.0f} MB")


def plate(rng):
    """Return wells of logistic growth under a Hill effect, with ragged times and blanks."""
    rate, half, wells = rng.uniform(0.02, 0.05), 10 ** rng.uniform(0, 2), []
    for index, dose in enumerate([0, 1, 3, 10, 30, 100, 300][: rng.integers(5, 8)] * 2):
        hours = np.arange(0, rng.integers(100, 140), 8.0)
        cells = 100 / (1 + 19 * np.exp(-rate * (1 - dose / (half + dose)) * hours))
        cells *= np.where(
            rng.uniform(size=len(hours)) < 0.03, np.nan, rng.lognormal(0, 0.05, len(hours))
        )
        wells.append(pd.DataFrame({"experiment": index, "time": hours, "C": dose, "N": cells}))
    return pd.concat(wells)


def patient(rng):
    """Return a few concentrations after an oral dose."""
    absorption, elimination = rng.lognormal([0.3, -2.3], 0.3)
    hours = np.sort(rng.uniform(0.2, 24, rng.integers(8, 13)))
    shape = np.exp(-elimination * hours) - np.exp(-absorption * hours)
    level = (
        10 * absorption / (absorption - elimination) * shape * rng.lognormal(0, 0.05, len(hours))
    )
    return pd.DataFrame({"time": hours, "conc": level})


def free(guess):
    return {"guess": guess, "min": 0}


SCREENS = {
    "plates": (
        plate,
        {
            "equations": {"N": "r*N*(1 - N/100)*(1 - E(C))"},
            "parameters": {"r": free(0.1)},
            "hidden": {"E": {"zero_at": 0, "monotone": "increasing"}},
            "inputs": ["C"],
            "noise": {"N": "proportional"},
        },
    ),
    "patients": (
        patient,
        {
            "equations": {"gut": "-ka*gut", "body": "ka*gut - ke*body"},
            "parameters": {"ka": free(1), "ke": free(0.2), "V": free(20)},
            "initial": {"gut": 300, "body": 0},
            "observed": {"conc": "body/V"},
            "noise": {"conc": "proportional"},
            "start": 0,
        },
    ),
}


def screen_seconds(name, count, together):
    make, description = SCREENS[name]
    tables = [make(np.random.default_rng(seed)) for seed in range(count)]
    began = time.perf_counter()
    if together:
        assert len(fit_many(zoo.UDE(**description), tables, verbose=0)) == count
    for table in () if together else tables:
        zoo.UDE(**description).fit(table, verbose=0)
    return time.perf_counter() - began, peak_megabytes()


def unseen_screens(_):
    print("screen | groups | fit_many | its memory | a loop over fit")
    for name, count in (("plates", 10), ("plates", 300), ("patients", 10), ("patients", 1000)):
        (seconds, memory), (loop, _) = (isolated(screen_seconds, name, count, t) for t in (1, 0))
        print(f"{name} | {count} | {seconds:.1f} s | {memory:.0f} MB | {loop:.1f} s", flush=True)
