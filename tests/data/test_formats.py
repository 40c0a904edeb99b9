"""Instruments' and other programs' tables."""

import numpy as np
import pytest

from tfhybrid import InputError, read_table

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.txt").write_text(text, "utf-8")
        return read_table(tmp_path / "table.txt", **options)

    return read


def export(*columns):
    rows = [["Date Time", "Elapsed", *columns]]
    rows += [[f"1.2.2020 {t}:00", t, *(f"{t + i},5" for i in range(len(columns)))] for t in (0, 4)]
    return "Label: a, b, c\nNotes:\nfree text\n\n" + "\n".join("\t".join(map(str, r)) for r in rows)


def test_incucyte_images_are_averaged(read):
    table = read(export("B2, Image 1", "B2, Image 2", "C10, Image 1", "B2 (Std Err Img)"))
    assert table.to_numpy().tolist() == [
        ["B2", 0, 1],
        ["B2", 4, 5],
        ["C10", 0, 2.5],
        ["C10", 4, 6.5],
    ]
    assert "standard errors" in " ".join(table.attrs["notes"])


def test_doses_in_labels_with_an_exposure(read):
    text = export("MCF7 (1) 2K / well Dox 0,3 µM (B2)", "MCF7 Dox 20 nM (B3)", "MCF7 (B4)")
    table = read(text, unit="nM", exposure=[1, 4], response="count")
    assert table["dose"].unique().tolist() == [300, 20, 0]
    np.testing.assert_array_equal(
        table[["time", "C", "count"]][:3], [[0, 0, 0.5], [1, 300, NAN], [4, 0, 4.5]]
    )
    with pytest.raises(InputError, match="cannot be converted to 'ng/mL'"):
        read(text, unit="ng/mL")
    with pytest.raises(InputError, match="'Dox 20 nM' names no well"):
        read(export("Dox 20 nM"))


def test_plate_maps(read, tmp_path):
    item = '<wellItem type="Compound" concentration="{}" concentrationUnits="{}">'
    item += '<r description="{}"/></wellItem>'
    wells = [(1, item.format(0.1, "%", "DMSO")), (2, item.format(2, "µM", "X"))]
    body = "".join(f'<well row="1" col="{col}">{items}</well>' for col, items in wells)
    (tmp_path / "a.PlateMap").write_text(f"<plateMap>{body}</plateMap>", "utf-8")
    (tmp_path / "a.csv").write_text("Well;dose\nb02;0\nB03;2000\n")
    for name in ("a.PlateMap", "a.csv"):
        table = read(export("B2", "B3"), plate_map=tmp_path / name, unit="nM")
        assert table["dose"].tolist() == [0, 0, 2000, 2000]
        with pytest.raises(InputError, match="says nothing of the wells 'B9'"):
            read(export("B2", "B9"), plate_map=tmp_path / name)


def test_a_wide_table(read):
    table = read("Hours,1.10,b\n0,1,2\n3,,4\n", wide=True, columns={"time": "Hours"})
    assert table["experiment"].tolist() == ["1.10", "1.10", "b", "b"]
    np.testing.assert_array_equal(table["N"], [1, NAN, 2, 4])
    with pytest.raises(InputError, match="'Mean' is a summary"):
        read("time,a,b,Mean\n0,1,3,2\n", wide=True)


def test_nonmem_events(read):
    table = read(
        "id,Time,AMT,EVID,MDV,DV,CMT,RATE,ADDL,II,WT\n"
        "1,0,100,1,1,0,1,.,2,12,70\n1,1,.,0,0,5.5,2,.,.,.,70\n1,2,.,0,1,0,2,.,.,.,70\n"
        "1,0,50,4,1,.,2,25,.,.,70\n1,3,.,0,0,1.5,2,.,.,.,70\n",
        compartments={1: "gut", 2: "central"},
    )
    doses = table.dropna(subset="amount")[["experiment", "time", "amount", "into", "duration"]]
    assert sorted(doses.to_numpy().tolist()) == [
        *(["1", t, 100, "gut", 0] for t in (0, 12, 24)),
        ["1/2", 0, 50, "central", 2],
    ]
    assert table.dropna(subset="DV")[["experiment", "DV"]].to_numpy().tolist() == [
        ["1", 5.5],
        ["1/2", 1.5],
    ]


@pytest.mark.parametrize(
    ("column", "cell"), [("SS", 1), ("CENS", 1), ("RATE", -2), ("EVID", 9), ("ADDL", 3)]
)
def test_nonmem_is_never_ignored(read, column, cell):
    with pytest.raises(InputError, match=f"row 1 .*{column}"):
        read(f"ID,TIME,DV,AMT,{column}\n1,0,.,5,{cell}\n")


def test_synergyfinder_drugs_change_places_and_units(read):
    table = read(
        "block_id,drug_row,drug_col,conc_r,conc_c,response,conc_r_unit,conc_c_unit\n"
        "1,A,B,0.1,5,40,uM,nM\n1,A,B,0.1,0,70,uM,nM\n2,C,a,3,100,20,uM,nM\n"
    )
    assert table.attrs["drugs"] == ["A", "C", "B"]
    assert table[["A", "B", "C"]].to_numpy().tolist() == [[0.1, 5, 0], [0.1, 0, 0], [0.1, 0, 3]]
