"""What a fit says, as tables in the user's units."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfhybrid.combinations.goals import Goal
from tfhybrid.combinations.learner import Learner
from tfhybrid.data.wells import Wells
from tfhybrid.errors import InputError, listing
from tfhybrid.inference import diagnosis, forms, laws, textbook
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.inference.forms import Candidates, Form
from tfhybrid.inference.predictive import interval
from tfhybrid.inference.screening import Curve

# A miss is a poor fit if it is this many times the scatter of replicates, and this share of the
# control. Fewer replicates than the last figure do not show their scatter.
_OVER_NOISE, _OF_CONTROL, _FEWEST_REPLICATES = 2.0, 0.03, 5
_FEWEST_DOSES = 4


def predicted(learner: Learner, doses: np.ndarray) -> pd.DataFrame:
    """Return `value`, `lower` and `upper`. Neither end is below 0 unless some reading was."""
    scale, (mean, variance) = learner.screen.scale, learner.moments(doses)
    value = scale.response(mean)
    ends = interval(value, variance * scale.slope(mean) ** 2)[1:]
    if not scale.additive:
        limits = scale.response(np.array([min(learner.screen.fractions.min(), 0), np.inf]))
        ends = np.clip(ends, *np.sort(limits))
    return pd.DataFrame({"value": value, "lower": ends[0], "upper": ends[1]})


def names_of(drugs: Sequence[str], doses: np.ndarray) -> list[str]:
    return [" + ".join(itertools.compress(drugs, row)) for row in doses]


def estimates(learner: Learner, drugs: Sequence[str]) -> pd.DataFrame:
    """Return the effect of each drug and the synergy of each pair, at their highest doses."""
    singles = np.diag(learner.axes.highest)
    first, second = np.triu_indices(len(drugs), 1)
    parts = []
    for by, doses in (("effect", singles), ("synergy", singles[first] + singles[second])):
        if len(doses):
            value, variance = Goal(by, learner, None, False).moments(doses)
            names = [f"{by} of {name}" for name in names_of(drugs, doses)]
            columns = interval(value, variance).T
            parts.append(pd.DataFrame(columns, names, ["value", "lower", "upper"]))
    return pd.concat(parts)


def closed_forms(learner: Learner, drug: int, candidates: Candidates) -> pd.DataFrame:
    """Fit laws to a drug's denoised responses. `network` is a free value at each of its doses."""
    doses = np.append(0, learner.axes.knots[drug])[:, None]
    if len(doses) < _FEWEST_DOSES:
        raise InputError(f"A dose response needs {_FEWEST_DOSES - 1} doses above 0, or more.")
    scale = learner.screen.scale
    mean, variance = learner.moments(doses * np.eye(len(learner.axes.count))[drug])
    curve = Curve(doses, scale.response(mean), np.diag(np.sqrt(variance) * scale.slope(mean)), None)
    guesses = [curve.polished(curve.guess(law)) for law in laws.library(np.ones(1, bool), False)]
    guesses += map(curve.own_guess, forms.users_laws(candidates, 1))
    found = forms.distinct(Form.of(curve, guess, guess.score) for guess in guesses)
    return forms.ranking(found, curve.free_score)


def inseparable(learner: Learner, drugs: Sequence[str]) -> list[Finding]:
    """Report drugs that are never given apart."""
    _, kind, counts = np.unique(learner.screen.doses > 0, False, True, True, axis=1)
    groups = (listing(itertools.compress(drugs, kind == own)) for own in np.flatnonzero(counts > 1))
    advice = "Add wells of each alone, or keep one of their columns."
    return [
        Finding("unidentifiable", f"The drugs {group} are never given apart. {advice}")
        for group in groups
    ]


def findings(name: str, learner: Learner, readings: np.ndarray) -> list[Finding]:
    """Judge the fit of one response, given its column of the table."""
    screen, wild = learner.screen, learner.wild()
    places = pd.DataFrame(
        {"column": name, "raw": readings[wild], "experiment": 0, "time": wild}, wild
    )
    found = diagnosis.outliers(places, lambda row: f"row {row + 1} below the header")
    kept = ~np.isin(screen.row, wild)
    errors = pd.Series(screen.fractions[kept] - learner.predict(screen.doses[kept]))
    groups = errors.groupby(list(screen.doses[kept].T))
    freedom = len(errors) - groups.ngroups
    if freedom >= _FEWEST_REPLICATES:
        noise = np.sqrt(np.sum((errors - groups.transform("mean")) ** 2) / freedom)
        miss = np.sqrt(np.mean(errors**2))
        if miss > max(_OVER_NOISE * noise, _OF_CONTROL):
            message = (
                f"The model misses {name!r} by {miss:.3g} of the control (root mean square), where "
                f"replicates scatter by {noise:.3g}. Check that plates were each divided by their "
                "own control, and that every drug that was given is in `drugs`."
            )
            found.append(Finding("poor_fit", message))
    return found


def comparison(learner: Learner, wells: Wells, readings: np.ndarray) -> pd.DataFrame:
    """Return the errors of the model and of the formulas on held-out wells, by their order."""
    screen = learner.screen
    fitted = pd.MultiIndex.from_arrays(wells.doses.T).isin(list(map(tuple, screen.doses)))
    held_out = ~np.isnan(readings) & ~fitted
    if not held_out.any():
        raise InputError("The table has no reading at doses that the fit has not seen.")
    doses, readings = wells.doses[held_out], readings[held_out]
    own = predicted(learner, doses)
    others = textbook.predictions(screen.doses, screen.fractions, doses)
    errors = others.apply(screen.scale.response).assign(model=own["value"]).sub(readings, axis=0)
    order, width = np.count_nonzero(doses, axis=1), own["upper"] - own["lower"]

    def row(rows: np.ndarray) -> dict[str, float]:
        rms = np.sqrt((errors[rows] ** 2).mean(skipna=False))
        return {"wells": rows.sum(), "model": 0.0, **rms, "width": width[rows].mean()}

    rows = {int(n): row(order == n) for n in np.unique(order)} | {"all": row(order >= 0)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("order")
