import pandas as pd
import pytest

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
        ("Plate 3,,\n" + CLEAN, "no name"),
        ("Plate 3\n" + CLEAN, "line 2"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_unreadable_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
