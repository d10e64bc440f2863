"""What a table means stays the same from file to file, and from a fit to its use."""

import csv
from datetime import timedelta
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import torch
import xlsxwriter
from torch.testing import assert_close

from nf_uncertainty import PNE
from nf_uncertainty.cli import main
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel, suggest
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import Dataset, Reading, read_table, write_table
from nf_uncertainty.tables.cells import Percent
from nf_uncertainty.tables.columns import Column

RELEASED = Path(__file__).parents[1] / "checkpoints/table"
CHECKPOINT = RELEASED / "NflowsBase.ckpt"
HEADER = "day,solvent,dose,share,ratio"


def write(path, *lines, encoding="utf-8"):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding=encoding)


def save(path, header, rows):
    write_table(Output(path), header, [pd.DataFrame(rows, dtype=object)])


def dataset(*lines, **settings):
    write("t.csv", *lines)
    return Dataset(read_table("t.csv", ["y"]), "y", **settings)


@pytest.fixture(scope="module")
def released():
    return TableModel.load(CHECKPOINT)


def test_a_released_table_checkpoint_predicts_as_it_did(released):
    """Never make these files again: a change that breaks them needs a migration."""
    expected = torch.load(RELEASED / "expected.pt", weights_only=True)
    assert_close(released.predict(RELEASED / "new.csv"), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("code", [-999, 9999])
def test_predict_asks_about_a_code(released, code, capsys):
    write("new.csv", HEADER, f"2024-01-20,water,{code},15%,1:10")
    command = ["predict", "--ckpt_path", str(CHECKPOINT), "--input", "new.csv"]
    with pytest.raises(SystemExit):
        main(command)
    assert f"line 2, column 'dose': '{code}' looks like a code" in capsys.readouterr().err
    main([*command, "--check_codes", "false"])
    assert read_table("predictions.csv", ["dose"]).column("dose").tolist() == [str(code)]
    # The training median, and the mark of a gap.
    assert released.inputs("new.csv", Reading([code]))[0, 5:7].tolist() == [2.5, 1]


@pytest.mark.parametrize("option", ["candidates", "pending"])
def test_suggest_asks_about_a_code_in_any_file(option):
    write("t.csv", "x,y", "20,1", "80,2", "30,")
    write("other.csv", "x", "40", "-999")
    with pytest.raises(InputError, match=r"other.csv, line 3, column 'x'.*`na_values` -999"):
        suggest("t.csv", "y", max_steps=1, **{option: "other.csv"})


def test_codes_do_not_hide_each_other_and_a_fit_may_accept_them():
    lines = "x,y", "-999,1", "1,2", "2,3", "3,4", "999,5"
    with pytest.raises(InputError, match="`na_values` -999"):
        dataset(*lines)
    encoding = dataset(*lines, check_codes=False).encoding
    parsed = encoding.from_plain(encoding.plain()).parse(read_table("t.csv", ["x"]))
    assert parsed[0].tolist() == [-999, 1, 2, 3, 999]


def test_inputs_do_not_override_ignore():
    lines = "a,b,c,y", "1,2,3,4", "5,6,7,8"
    for ignore, message in ("A", "`inputs` and"), ("y", "`targets` and"), ("d", "no column 'd'"):
        with pytest.raises(InputError, match=message):
            dataset(*lines, inputs="a", ignore=ignore)
    assert dataset(*lines, inputs="a", ignore="b").left_out == {"b": "as asked", "c": "as asked"}


@pytest.mark.parametrize(
    ("name", "cells", "used"),
    [
        ("state", "done Done failed pending pending", False),
        ("Status", "fertig fertig fertig offen läuft", False),
        ("run status", "good good fair soon soon", False),
        ("done?", "1 1 1 0 0", False),
        ("Done", "TRUE TRUE TRUE FALSE TRUE", False),
        ("checked", "x x x NA NA", False),
        ("solvent", "water water water ethanol ethanol", True),
        ("status", "smoker never smoker never smoker", True),
        ("pump", "running new running new new", True),
        ("measured", "0.5 0.7 0.9 1.1 1.3", True),
    ],
)
def test_a_mark_of_progress_is_no_input(name, cells, used):
    rows = zip([3, 1, 4, 5, 9], cells.split(), [1, 2, 3, "", ""], strict=True)
    lines = f"x,{name},y", *(f"{x},{cell},{y}" for x, cell, y in rows)
    assert dataset(*lines).encoding.names == ["x", name][: 1 + used]
    assert dataset(*lines, inputs=name).encoding.names == [name]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("eluent", "50:50 70:30 90:10", "category"),
        ("MeOH:H2O", "50:50 95:05 50:50", "category"),
        ("mix", "1:10 1:20 1:50", "category"),
        ("blend", "10:40:50 20:30:50 10:40:50", "category"),
        ("when", "18:30 9:05 12:15", "time"),
        ("Reaction time", "1:30 2:15 1:45", "time"),
    ],
)
def test_ratios_and_times(name, cells, kind):
    data = dataset(f"{name},y", *(f"{cell},{y}" for y, cell in enumerate(cells.split())))
    assert [column.kind for column in data.encoding.columns] == [kind]


def test_a_ratio_that_a_spreadsheet_made_a_time_is_refused():
    save("t.xlsx", ["ratio", "y"], [[timedelta(hours=50, minutes=50), 1], ["1:2", 2]])
    with pytest.raises(InputError, match=r"line 2, column 'ratio'.*format the column as text"):
        Dataset(read_table("t.xlsx", ["y"]), "y")


@pytest.mark.parametrize(
    ("given", "dose", "encoding", "delimiter", "mark"),
    [
        (";", "2,5", "cp1252", ";", ","),
        (";", "2.5", "utf-8-sig", ";", "."),
        (";", "2", "utf-8", ";", ","),
        ("\t", "2,5", "utf-16", ";", ","),
        (",", '"2,5"', "utf-8", ",", ","),
        (",", "2.5", "utf-8", ",", "."),
    ],
)
def test_output_is_written_as_its_input_was(released, given, dose, encoding, delimiter, mark):
    row = ["2024-01-20", "water", dose, "15%", "1:10", "20 °C"]
    write("new.csv", f"{HEADER},note".replace(",", given), given.join(row), encoding=encoding)
    released.write("new.csv", "out.csv")
    written = Path("out.csv").read_text(encoding="utf-8")
    assert written.startswith("\ufeff") == (encoding != "utf-8")
    _, cells = csv.reader(written.splitlines(), delimiter=delimiter)
    assert cells[:6] == [cell.strip('"') for cell in row]
    assert cells[6] == str(released.predict("new.csv")["y_mean"].item()).replace(".", mark)
    assert released.inputs("out.csv").equal(released.inputs("new.csv"))


@pytest.mark.parametrize("unit", ["", "%"])
@pytest.mark.parametrize(
    ("mark", "output"), [(",", "a.csv"), (".", "a.csv"), (",", "a.tsv"), (",", "a.xlsx")]
)
def test_a_batch_from_ranges_is_read_again_as_pending(mark, output, unit):
    write("t.csv", "c;y", f"0{mark}5{unit};1", f"0{mark}7{unit};2")
    options = {"model": PNE(hidden=[4]), "max_steps": 1}
    suggest("t.csv", "y", output=output, ranges={"c": f"1.125{unit},1.375{unit}"}, **options)
    if output == "a.csv":
        assert f"\n1{mark}125{unit};;" in Path(output).read_text()
    # Other ranges, so that the file itself must show what its numbers mean.
    batch = suggest("t.csv", "y", pending=output, ranges={"c": "1.125,2"}, **options)
    assert [row[0] for row in batch.rows] == ["2%" if unit else 2]


def test_percent_cells_are_read_as_they_are_shown():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 1, ["share", "label", "y"])
        sheet.write_column(2, 1, [0.07, 0.125], book.add_format({"num_format": "0.0%"}))
        sheet.write_column(2, 2, [7, 12], book.add_format({"num_format": '0"%"'}))
        sheet.write_column(2, 3, [0.5, 0.57], book.add_format({"num_format": 9}))
    table = read_table("t.xlsx", ["y"])
    copies = ["out.csv", "out.xlsx", "out.parquet"]
    for path in copies:
        save(path, table.header, table.cells)
    for path in "t.xlsx", *copies:
        data = Dataset(read_table(path, ["y"]), "y")
        assert data.learn(data.labelled)[1].tolist() == [[7, 7], [12.5, 12]]
        assert data.y.tolist() == [[50], [57]]
    # Checkpoints that were fitted on the workbook's fractions have no unit.
    assert Column("share", stand_ins=[0.05, 0.2]).parse(table).tolist() == [0.07, 0.125]


def test_a_fit_on_percent_takes_a_workbook_but_no_bare_fractions(released):
    table = read_table(RELEASED / "new.csv", ["share"])
    save("new.xlsx", table.header, table.cells)
    assert read_table("new.xlsx", ["share"]).column("share").iloc[0] == Percent(0.15)
    assert released.inputs("new.xlsx").equal(released.inputs(RELEASED / "new.csv"))
    save("bare.xlsx", table.header, [["2024-01-20", "water", 2, 0.15, "1:10"]])
    with pytest.raises(InputError, match=r"line 2, column 'share': '0.15' may be off by a factor"):
        released.inputs("bare.xlsx")


@pytest.mark.parametrize(
    ("unit", "cell", "way"), [("%", "0.15", "with"), ("", Percent(0.15), "without")]
)
def test_candidates_are_on_the_tables_scale(unit, cell, way):
    write("t.csv", "x,y", f"10{unit},1", f"40{unit},2")
    save("ideas.xlsx", ["x"], [[cell]])
    with pytest.raises(InputError, match=f"line 2, column 'x'.*write it {way} a % sign"):
        suggest("t.csv", "y", candidates="ideas.xlsx", max_steps=1)


def test_a_small_percentage_may_be_pending():
    write("t.csv", "x,y", "10%,1", "40%,2", "0.5%,", "20%,")
    write("pending.csv", "x", "0.5%")
    batch = suggest("t.csv", "y", pending="pending.csv", model=PNE(hidden=[4]), max_steps=1)
    assert [row[0] for row in batch.rows] == ["20%"]


def test_a_factor_that_only_the_candidates_vary_is_kept():
    write("ideas.csv", "x,solvent", "1,ethanol")
    lines = "x,solvent,y", "1,water,1", "2,water,2", "3,,"
    assert dataset(*lines, others=[read_table("ideas.csv", ["x"])]).encoding.names == [
        "x",
        "solvent",
    ]


def test_unreadable_formats_are_refused():
    save("t.xlsx", ["x", "y"], [[Percent(0.1), 2]])
    with ZipFile("t.xlsx") as whole, ZipFile("odd.xlsx", "w") as odd:
        for name in whole.namelist():
            odd.writestr(name, whole.read(name).replace(b'"gray125"', b'"unheard of"'))
    with pytest.raises(InputError, match="unreadable formats"):
        read_table("odd.xlsx", ["y"])
