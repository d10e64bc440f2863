"""No command loses what a file held, and given cells come out as they went in."""

import datetime as dt
import shlex
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as arrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from nf_uncertainty.cli import main
from nf_uncertainty.cli.output import write_predictions
from nf_uncertainty.distributions import Prediction
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import reading, write_table

CHECKPOINT = Path(__file__).parents[1] / "checkpoints/format_4/plain_1/PNE.ckpt"
PREDICT = f"predict --ckpt_path {shlex.quote(str(CHECKPOINT))} --input new.csv"
ID = 1234567890123456789


def run(command):
    main(shlex.split(command))


def sheet(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.fixture(scope="module")
def model():
    return TableModel.load(CHECKPOINT)


def test_yields_typed_into_a_suggestion_outlive_the_next_one(capsys):
    Path("t.csv").write_text("x,y\n1,1\n5,2\n2,\n3,\n")
    command = "suggest t.csv --targets y --max_steps 2 --output next.xlsx"
    for number in 1, 2:
        run(command)
        book = openpyxl.load_workbook("next.xlsx")
        book.active["B2"] = 40 + number
        book.save("next.xlsx")
    run(command)
    assert [sheet(f"next{end}.xlsx")[1][1] for end in (".1", ".2", "")] == [41, 42, None]
    assert "Kept the earlier next.xlsx as next.2.xlsx\n" in capsys.readouterr().out


def test_predict_keeps_an_unrelated_file_unless_told_not_to(capsys):
    Path("new.csv").write_text("x0\n1\n")
    for flags in "", "--overwrite":
        Path("runs.csv").write_text("precious")
        run(f"{PREDICT} --output runs.csv {flags}")
        assert ("runs.1.csv" in capsys.readouterr().out) == (not flags)
    run(f"{PREDICT} --output runs.csv")  # The same content again, so there is nothing to keep.
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "runs.1.csv", "runs.csv"]
    assert Path("runs.1.csv").read_text() == "precious"
    assert Path("runs.csv").read_text().startswith("x0,y0_mean")


def test_predict_on_a_config_keeps_it_too():
    Path("out.csv").write_text("precious")
    checkpoint = shlex.quote(str(CHECKPOINT))
    run(f"predict --config cubic --ckpt_path {checkpoint} --output out.csv")
    assert Path("out.1.csv").read_text() == "precious"


@pytest.mark.parametrize(("shape", "given"), [((2, 1), {"x0": 7}), ((2, 3, 3), {"row": 1})])
def test_predictions_on_a_config_have_their_columns(shape, given):
    mean = torch.tensor([[1.0, 10.0]])
    batch = Prediction(mean, mean + 1, mean + 2, mean + 3, torch.stack([mean - 1, mean + 4]))
    write_predictions(Output("out.csv"), torch.full(shape, 7.0), [batch, batch])
    ends = {"mean": 0, "std": 1, "q05": -1, "q95": 4, "aleatoric_std": 2, "epistemic_std": 3}
    added = {f"y{d}_{end}": 10**d + more for d in (0, 1) for end, more in ends.items()}
    assert list(pd.read_csv("out.csv").iloc[1].items()) == list((given | added).items())


def test_a_workbook_loses_no_digit(model):
    moment = pd.Timestamp("2024-01-02 03:04:05.123456789")
    given = {
        "x0": [0.1 + 0.2],
        "id": [ID],
        "text id": [str(ID)],
        "digits": ["0.1234567890123456789"],
        "exact": [Decimal("1.00000000000000000001")],
        "fine": [moment],
        "zoned": [pd.Timestamp("2024-01-02 03:04+03:00")],
        "usual": [moment.floor("s")],
        "flag": [True],
    }
    parquet.write_table(arrow.Table.from_pandas(pd.DataFrame(given)), "new.parquet")
    model.write("new.parquet", "out.xlsx")
    texts = [str(cells[0]) for cells in list(given.values())[1:-2]]
    usual = dt.datetime(2024, 1, 2, 3, 4, 5)
    assert sheet("out.xlsx")[1][: len(given)] == [0.1 + 0.2, *texts, usual, True]
    model.write("new.parquet", "out.parquet")
    written = parquet.read_table("out.parquet").select(list(given))
    assert written.equals(parquet.read_table("new.parquet"))
    model.write("new.parquet", "out.csv")
    assert pd.read_csv("out.csv", dtype=str).iloc[0, 1:7].tolist() == texts


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**20), 10**20))
def test_any_number_comes_back_from_a_workbook(tmp_path_factory, number):
    path = tmp_path_factory.getbasetemp() / "number.xlsx"
    cells = pd.DataFrame([[number, repr(number)]], dtype=object)
    write_table(Output(path, overwrite=True), ["typed", "text"], [cells])
    assert list(map(type(number), sheet(path)[1])) == [number, number]


def test_a_text_that_a_sheet_would_cut_is_refused_by_name(model):
    Path("new.csv").write_text(f"x0,essay\n1,{'a' * 40_000}\n")
    with pytest.raises(InputError, match="column 'essay' has a text of 40,000 characters"):
        model.write("new.csv", "out.xlsx")
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize(("early", "late"), [(1, 1.5), (None, 1.5), (1, "high")])
def test_parquet_and_a_column_that_changes_late(model, monkeypatch, early, late):
    monkeypatch.setattr(reading, "BLOCK_CELLS", 4)
    frame = pd.DataFrame({"x0": [1, 2, 3], "dose": pd.Series([early, early, late], dtype=object)})
    if late == "high":
        with pytest.raises(InputError, match="column 'dose' has no single type"):
            model.write(frame, "out.parquet")
    else:
        model.write(frame, "out.parquet")
        assert float(parquet.read_table("out.parquet")["dose"][2].as_py()) == late
