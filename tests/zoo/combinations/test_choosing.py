"""Ranking combinations, and suggesting wells."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from problems import drug_names, screen_model

from tfhybrid import InputError
from tfhybrid.inference.ranking import Choices
from tfhybrid.zoo import drug_combinations
from tfhybrid.zoo.drug_combinations import simulate

DRUGS = drug_names(6)
EVERY = simulate("interacting", 6, None, (0.5, 1))[1:]


@functools.cache
def model(recipe="default", max_order=2):
    table = simulate("interacting", 6, max_order, (0.5, 1), noise=0.005)
    table["healthy"] = np.exp(-table[DRUGS] @ np.linspace(0.6, 0.05, 6))
    return screen_model(table, response=["viability", "healthy"], recipe=recipe)


@pytest.mark.parametrize("seed", range(5))
def test_every_choice_comes_once(seed):
    rng = np.random.default_rng(seed)
    codes = [np.arange(low, low + rng.integers(1, 5)) for low in rng.choice([0, 0, 0, 1], 5)]
    choices = Choices(codes, int(rng.integers(3, 6)))
    wanted = [c for c in itertools.product(*codes) if np.count_nonzero(c) <= choices.cap]
    assert sorted(tuple(row) for batch in choices.batches() for row in batch) == wanted
    assert choices.size() == len(wanted)


@pytest.mark.parametrize("fit", [("default", 2), ("default", 3), ("paper", 2)])
@pytest.mark.parametrize("by", ["effect", "synergy", "selectivity"])
def test_ranking_agrees_with_trying_all(by, fit):
    m = model(*fit)
    allowed = EVERY[(EVERY["d2"] > 0) & (EVERY["d4"] == 0) & ((EVERY[DRUGS] > 0).sum(axis=1) <= 4)]
    (tumour, healthy), control = m.predict(allowed).T, m.predict(np.zeros(6))[0, 0]
    singles = [m.predict(allowed[DRUGS] * own)[:, 0] / control for own in np.eye(6)]
    reference = {"effect": 1, "synergy": control * np.prod(singles, axis=0), "selectivity": healthy}
    names = {"spare": "healthy"} if by == "selectivity" else {"response": "viability"}
    ranked = m.rank(by, 7, max_drugs=4, required="d2", banned=["d4"], **names)
    np.testing.assert_allclose(ranked["score"], np.sort(reference[by] - tumour)[:-8:-1], atol=1e-9)
    assert ranked["score"].between(ranked["score_lower"], ranked["score_upper"]).all()
    assert ranked.attrs == {"exhaustive": True, "combinations": len(allowed)}


@pytest.mark.parametrize("highest", [False, True])
def test_the_true_best_comes_first(highest):
    truth = EVERY.sort_values("viability", ascending=not highest).iloc[0]
    assert (
        model().rank(response="viability", highest=highest).loc[0, DRUGS].tolist()
        == truth[DRUGS].tolist()
    )


def test_doses_can_be_offered():
    best = model().rank(response="viability", doses={"d2": [0.1, 0.7]}, max_drugs=1).iloc[0]
    assert (best["combination"], best["d2"]) == ("d2", 0.7)


def test_a_compiled_ranking_and_a_search_find_the_best():
    effects = np.random.default_rng(0).normal(0, 0.2, 40)
    m = screen_model(simulate(lambda doses: drug_combinations.exponential(doses, effects), 40))
    with pytest.warns(UserWarning, match="from a search"):
        ranked = m.rank(highest=True, max_drugs=12)
    assert not ranked.attrs["exhaustive"]
    assert ranked["viability"][0] == pytest.approx(np.exp(np.sort(effects)[-12:].sum()), rel=1e-3)
    ranked = m.rank(max_drugs=5)
    assert ranked.attrs["exhaustive"]
    assert ranked["viability"][0] == pytest.approx(np.exp(np.sort(effects)[:5].sum()), rel=1e-3)


def test_a_pick_list_fills_gaps_first_and_repeats_nothing():
    table = simulate("interacting", 6, noise=0.01)
    table = table[~((table["d1"] > 0) & (table["d5"] > 0))]
    picks = screen_model(table).suggest(12, max_drugs=4, banned="d6")
    assert picks.loc[0, ["combination", "reason"]].tolist() == ["d1 + d5", "missing pair"]
    assert (len(picks), picks["order"].max() <= 4, picks["d6"].any()) == (12, True, False)
    assert not pd.concat([table, picks])[DRUGS].duplicated().any()
    assert picks["viability"].isna().all()


def test_a_pick_list_for_a_goal_holds_good_wells():
    picks = model().suggest(5, "effect", response="viability")
    assert drug_combinations.interacting(picks[DRUGS].to_numpy()).max() < EVERY[
        "viability"
    ].quantile(0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response": None}, "Say which `response`"),
        ({"by": "synergie"}, "Did you mean 'synergy'"),
        ({"by": "selectivity"}, "takes two responses"),
        ({"required": "d9"}, "'d9' is not one of the drugs"),
        ({"required": "d1", "banned": "d1"}, "required, but banned"),
        ({"required": ["d1", "d2"], "max_drugs": 1}, "more than `max_drugs`"),
        ({"banned": DRUGS}, "doses to choose from"),
        ({"doses": {"d1": [-1]}}, "at least 0"),
        ({"top": 0}, "`top`"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        model().rank(**{"response": "viability"} | options)
