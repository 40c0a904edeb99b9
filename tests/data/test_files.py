import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfhybrid import InputError, read_table

CLEAN = "experiment,time,N\nA1,0,1.5\nA1,2.5,\nB2,0,0.1\n"


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("2.5,", "2.5,NA"),
        CLEAN.replace("2.5,", "2.5"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("2.5", '"2,5"').replace("0.1", '"0,1"'),
        "Plate 3,,\n" + CLEAN,
        "sep=,\nPlate 3\n\n" + CLEAN,
    ],
)
def test_saved_forms_read_alike(tmp_path, saved):
    expected = {"experiment": ["A1", "A1", "B2"], "time": [0, 2.5, 0], "N": [1.5, None, 0.1]}
    pd.testing.assert_frame_equal(read(tmp_path, saved), pd.DataFrame(expected), check_exact=True)


def test_labels_stay_text(tmp_path):
    table = read(tmp_path, "experiment,code\n1.10,007\n1.1,8\nNA,9\n")
    assert table.to_numpy().tolist() == [["1.10", "007"], ["1.1", "8"], ["NA", "9"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CLEAN + "B2,1,0,5\n", "line 5: column 4 has no name"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_unreadable_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_mark_that_may_group_thousands_is_not_guessed(tmp_path):
    assert read(tmp_path, "time;N\n0;1,234\n")["N"].tolist() == ["1,234"]
    assert read_table(tmp_path / "table.csv", decimal=".")["N"].tolist() == [1234]
    assert read(tmp_path, "time;N\n0,5;1.234\n1;2.000,5\n")["N"].tolist() == [1234, 2000.5]
    assert read(tmp_path, "time;N\n0.5;1,234\n")["N"].tolist() == [1234]


def test_a_workbook_with_options(tmp_path):
    path, rows = (
        tmp_path / "book.xlsx",
        {"Hours": [0, 4, 0], "Line": ["a", "a", "b"], "Count": [1.125, 7, 2]},
    )
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(rows).to_excel(book, sheet_name="raw", index=False, startrow=2)
        pd.DataFrame(rows).to_excel(book, sheet_name="old")
    with pytest.raises(InputError, match="Say which"):
        read_table(path)
    found = read_table(
        path, sheet="raw", columns={"time": "Hours", "N": "Count"}, filter={"Line": "a"}
    )
    assert found.to_dict("list") == {"time": [0, 4], "Line": ["a", "a"], "N": [1.125, 7]}
    for options in ({"columns": {"N": "count"}}, {"filter": {"Line": "c"}}, {"sheets": 1}):
        with pytest.raises(InputError, match=r"Did you mean|Known names"):
            read_table(path, sheet="raw", **options)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.none(), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_numbers_come_back_as_they_were_saved(tmp_path_factory, values, style):
    table = pd.DataFrame({"time": 0.5, "N": values}, dtype=float)
    text = table.to_csv(index=False, sep=style[0], decimal=style[1])
    pd.testing.assert_frame_equal(
        read(tmp_path_factory.getbasetemp(), text), table, check_exact=True
    )


@given(
    st.lists(st.sampled_from([*'12,;.\t\n\n" -', "ID", "TIME", "DV", "Date Time\tElapsed", "B2"]))
)
def test_any_text_is_a_table_or_an_input_error(tmp_path_factory, parts):
    try:
        table = read(tmp_path_factory.getbasetemp(), "".join(parts))
    except InputError:
        return
    assert len(table.columns)
