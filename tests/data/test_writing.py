import pandas as pd
import pytest

from tfhybrid.data.writing import as_csv, staged


def test_formulas_stay_text_and_numbers_stay_numbers():
    table = pd.DataFrame({"=well": ["=1+1", "B2", None], "N": [-1.5, 0.1 + 0.2, None]})
    assert as_csv(table) == "'=well,N\n'=1+1,-1.5\nB2,0.30000000000000004\n,\n"


def test_a_failure_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "result").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path) as folder:
        (folder / "result").write_text("later")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_failure_makes_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "new" / "results") as folder:
        (folder / "result").write_text("part")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
