import dataclasses

import numpy as np
import pandas as pd
import pytest

from tfhybrid import InputError
from tfhybrid.data.columns import Schema
from tfhybrid.data.timeline import build_timeline

SCHEMA = Schema(("N", "A"), ("N", "A"), ("C",), (False,), None, False)


def timeline(schema=None, **columns):
    table = {"time": [0, 1, 2], "C": [1, None, 3], "N": [5, 6, 7]} | columns
    frame = pd.DataFrame({name: cells for name, cells in table.items() if cells is not None})
    return build_timeline(frame, dataclasses.replace(SCHEMA, **schema or {}))


def test_inputs_hold_or_interpolate():
    assert timeline().inputs[:, 0].tolist() == [1, 1, 3]
    assert timeline({"linear": (True,)}).inputs[:, 0].tolist() == [1, 2, 3]


def test_rows_at_one_time_keep_their_order():
    found = timeline(time=[7.9 + 0.3, 8.2, 0], C=[1, 1, 1])
    assert found.event_of_row.tolist() == [1, 2, 0]
    assert found.time[1] == found.time[2]


def test_overlapping_infusions_add_up_and_end():
    found = timeline(
        time=[0, 1, 9], amount=[0.2, 0.9, None], into=["A", "A", None], duration=[2, 3, None]
    )
    assert found.time.tolist() == [0, 1, 2, 4, 9]
    np.testing.assert_allclose(found.rates[:, 1], [0.1, 0.4, 0.3, 0, 0], rtol=1e-14, atol=0)


def test_a_constant_input_reaches_back_to_the_start():
    found = timeline({"start": 0.0, "has_initial": True}, time=[1, 2, 3], C=[4, 4, 4])
    assert (found.time[0], found.inputs[0, 0]) == (0, 4)


def test_treatments_ignore_when_readings_were_taken():
    found = timeline(
        experiment=list("aabbcc"), time=[0, 1, 0, 2, 0, 1], C=[1, 1, 1, 1, 1, 2], N=None
    )
    assert found.treatments().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("schema", "columns", "message"),
    [
        ({}, {"time": None, "Times": [0, 1, 2]}, "Did you mean 'Times'"),
        ({}, {"time": [0, None, 2]}, "row 2 .*'time' is blank"),
        ({}, {"time": pd.date_range("2020", periods=3)}, "plain numbers"),
        ({}, {"N": ["1,5", "2", "3"]}, "'1,5', not a number"),
        ({}, {"N": [1, np.inf, 3]}, "infinite"),
        ({}, {"well": ["a", "b", "b"]}, "looks like 'experiment'"),
        ({}, {"ID": [1, 2, 2]}, "looks like 'experiment'"),
        ({}, {"AMT": [1, None, None]}, "looks like 'amount'"),
        ({}, {"a": [1, 2, 3]}, "looks like 'A'"),
        ({}, {"amount": [1, 0, 0], "into": ["A"] * 3, "RATE": [2, 0, 0]}, "looks like 'duration'"),
        ({}, {"experiment": ["a", "a", "Total"]}, "is a summary"),
        ({}, {"ADDL": [3, 0, 0]}, "NONMEM"),
        ({}, {"experiment": ["a", None, "a"]}, "'experiment' is blank"),
        ({}, {"time": [0, 0, 1], "C": [1, 2, 2]}, "two values at time 0"),
        ({}, {"C": [None, 1, 1]}, "blank at the start"),
        ({}, {"amount": [1, 0, 0]}, "needs 'into'"),
        ({}, {"amount": [1, 0, 0], "into": ["a"] * 3}, "Did you mean 'A'"),
        ({}, {"amount": [1, 0, 0], "into": ["A"] * 3, "duration": [-1, 0, 0]}, "negative"),
        ({"has_initial": True}, {"time": [1, 2, 3]}, "Set `start`"),
        ({"has_initial": True, "start": 1.0}, {}, "before `start`"),
        ({"has_initial": True, "start": -1.0}, {}, "blank at the start"),
    ],
)
def test_misleading_tables_are_refused(schema, columns, message):
    with pytest.raises(InputError, match=message):
        timeline(schema, **columns)
