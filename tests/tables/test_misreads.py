"""Tables that could be taken for something else, and suggestions that nobody could run."""

import runpy
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from nf_uncertainty import PNE
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel, figures, suggest
from nf_uncertainty.lab.ranges import from_ranges
from nf_uncertainty.tables import Dataset, Encoding, Reading, read_table
from nf_uncertainty.tables.encoding import take

ROOT = Path(__file__).parents[2]
SHOWN = """solvent,loading,excess,hours,y
THF,0.1%,0.1%,1,2
THF,0.2%,0.2%,2,4
THF,0.2%,0.2%,3,6
THF,0.4%,0.4%,1,2
THF,0.5%,0.5%,2,4
THF,0.8%,0.8%,3,6
Water,0.9%,0.9%,1,2
Water,0.9%,0.9%,2,
"""
REGIONS = "region,x,y\nEU,1,1\nAPAC,2,2\nNA,3,9\nEU,4,1\nNA,5,8\nAPAC,6,2\n"


def dataset(source, target="y", **reading):
    return Dataset(read_table(source, [target], Reading(**reading)), target)


def written(content):
    Path("t.csv").write_text(content, encoding="utf-8")
    return "t.csv"


def offered(frame, target="yield", **ranges):
    data = Dataset(read_table(frame, [target]), target, keep=list(ranges))
    table, remarks = from_ranges(data, ranges, 0)
    return table.cells.set_axis(table.names, axis=1), "\n".join(data.describe() + remarks)


@pytest.fixture
def reaction():
    runpy.run_path(str(ROOT / "examples/reaction_table.py"))
    return pd.read_csv("runs.csv")


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_a_sheet_means_what_it_shows(suffix):
    """LibreOffice saved these, with percentages, merged solvents and formulas for y."""
    text, sheet = dataset(written(SHOWN)), dataset(ROOT / f"tests/tables/sheets/shown.{suffix}")
    encoding, x = text.learn(text.labelled)
    assert x[5].tolist() == [1, 0, 0, 0.8, 0.8, 3]
    assert sheet.learn(sheet.labelled)[0] == encoding
    np.testing.assert_equal(encoding.encode(encoding.parse(sheet.table)), x)
    np.testing.assert_equal(sheet.y, text.y)


def test_a_bare_fraction_is_told_from_a_small_percentage():
    data = dataset(written(SHOWN))
    encoding, row = data.learn(data.labelled)[0], {"solvent": "THF", "excess": 0.5, "hours": 1}
    assert encoding.parse(read_table(pd.DataFrame([row | {"loading": 0.8}]), []))[1] == 0.8
    with pytest.raises(InputError, match=r"'loading': '0.008' may be off by a factor of 100"):
        encoding.parse(read_table(pd.DataFrame([row | {"loading": 0.008}]), []))


@pytest.mark.parametrize("program", ["openpyxl", "xlsxwriter"])
def test_a_formula_without_a_value_is_no_gap(program):
    rows = [["x", "z", "y"], [1, 1, 1], [2, "=A3", 4], [3, 3, "=A4*A4"]]
    if program == "openpyxl":
        list(map((book := openpyxl.Workbook()).active.append, rows))
        book.save("t.xlsx")
    else:
        with xlsxwriter.Workbook("t.xlsx") as book:
            list(map(book.add_worksheet().write_row, ["A1", "A2", "A3", "A4"], rows, strict=True))
    with pytest.raises(
        InputError, match=r"column 'y': cell C4 has a formula .* spreadsheet program"
    ):
        dataset("t.xlsx")
    with pytest.raises(InputError, match="column 'z': cell B3"):
        Dataset(read_table("t.xlsx", ["x"]), "x", ignore="y")


def test_na_among_codes_is_asked_about_and_once_kept_is_a_category_everywhere(capsys):
    command = f"suggest {written(REGIONS)} --maximize y --max_steps 2 --n 40 --ranges x=1:9"
    with pytest.raises(SystemExit):
        main(command.split())
    assert "column 'region': beside APAC, EU, 'NA' may be a name" in capsys.readouterr().err
    main(f"{command} --not_missing NA --output next.csv".split())
    assert set(pd.read_csv("next.csv", keep_default_na=False).region) == {"EU", "APAC", "NA"}
    data = dataset("t.csv", not_missing="NA")
    stored = Encoding.from_plain(data.learn(data.labelled)[0].plain())
    assert stored.encode(stored.parse(read_table("t.csv", [])))[2].tolist() == [0, 1, 0, 0, 3]
    assert dataset("t.csv", na_values="NA").values[0][2] == ""


@pytest.mark.parametrize(
    "content",
    [
        REGIONS.replace("EU", "male").replace("APAC", "female"),
        REGIONS.replace("EU", "YES").replace("APAC", "NO"),
        REGIONS + "EU,NA,3\n",
    ],
)
def test_elsewhere_na_is_missing_and_said_to_be(content):
    data = dataset(written(content))
    assert data.values[0][2] == ""
    assert "NA counts as missing" in data.uses()["region"]


def test_a_row_of_units_is_named_but_a_faulty_row_is_refused():
    assert "it holds units: line 2" in dataset(written("x,y\nK,%\n1,2\n3,4\n")).describe()[-1]
    with pytest.raises(InputError, match="line 2, column 'y': 'failed'"):
        dataset(written("gas,y\nAr,failed\nAr,2\nN2,4\nN2,5"))


def test_a_footnote_is_named_and_not_suggested():
    rows = "gas,T,y\nAr,1,1\nN2,2,2\nAr,3,4\nN2,4,3\nHe\n* dried over sieves\n"
    cells, said = offered(written(rows), "y")
    assert set(cells.gas) == {"Ar", "N2", "He"}
    assert "it is a footnote: 1 row (line 7)" in said


def test_a_stray_period_makes_no_category_but_an_abbreviation_keeps_its_own():
    data = dataset(written("s,y\nAr,1\nAr.,2\nconc.,3\nconc.,4\nAr,5\n"))
    assert data.uses()["s"] == "category: Ar, conc."
    encoding = data.learn(data.labelled)[0]
    new = encoding.parse(read_table(written("s\nAr;\nconc.\nKr.\n"), ["s"]))
    assert encoding.unfamiliar(new)[:, 0].tolist() == [False, False, True]


def test_categories_keep_their_spelling(fit):
    data = TableDataModule(written("s,y\nDMAc,1\ndmac,2\nDMAc,2\nEtOH,3\nEtOH,4\n"), "y")
    assert data.dataset.uses()["s"] == "category: DMAc, EtOH"
    model = TableModel(fit(PNE(), data, max_steps=1), data.encoding)
    figure = figures.ignorance(model, take(data.dataset.values, data.dataset.labelled))
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["DMAc", "EtOH"]


@pytest.mark.parametrize(
    "command",
    [
        "suggest t.csv --maximize yield --maximize cost",
        "suggest t.csv --maximize yield --maxim=cost",
        "suggest t.csv --targets y --ranges x=1:2 --ranges x=3:4",
        "predict --ckpt_path a --input a.csv --input b.csv",
        "fit --data TableDataModule --data.targets yield --data.init_args.targets=cost",
        "benchmark --seeds 1 --seeds 2",
        "compare --task hetero --task bimodal",
        "policy Pendulum-v1 --steps 1 --steps 2",
    ],
)
def test_no_repeated_option_is_dropped(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(shlex.split(command))
    assert "is given twice" in capsys.readouterr().err


def test_a_later_setting_of_a_fit_holds_and_says_so(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split("fit --config cubic --model.members 2 --model.members=3 --print_config"))
    said = capsys.readouterr()
    assert "members: 3" in said.out
    assert "--model.members is given twice: 3 replaces 2" in said.err


def test_nor_is_a_second_goal_in_python():
    with pytest.raises(InputError, match="one target"):
        suggest("t.csv", maximize=["yield", "cost"])


def test_a_result_is_neither_a_setting_nor_an_input(reaction):
    reaction["conversion"] = 1.1 * reaction["yield"]
    assert "conversion" in dataset(reaction, "yield").left_out
    reaction["purity"] = reaction["yield"] * 0 + np.arange(300) % 7
    cells, said = offered(reaction)
    assert set(cells.conversion) == set(cells.purity) == {""}
    assert said.count("only known once a row is measured") == 2
    measured = reaction.dropna(subset="yield").drop(columns="purity")
    with pytest.raises(InputError, match="'conversion' all but gives 'yield'"):
        offered(measured)
    assert set(offered(measured, conversion=[5])[0].conversion) == {5}


def test_a_strong_input_that_planned_rows_have_is_a_setting(reaction):
    reaction["yield"] = reaction["yield"] * 0 + reaction.temperature
    assert offered(reaction)[0].temperature.nunique() > 20


def test_codes_are_offered_at_their_own_values(reaction):
    codes = [101, 102, 205, 206, 410, 815]
    cells, _ = offered(reaction.assign(catalyst=codes * 50))
    assert set(cells.catalyst) == set(codes)
    assert offered(reaction.assign(catalyst=codes * 50), catalyst=(1, 3))[0].catalyst.max() == 3


@pytest.mark.parametrize("typo", [4500, 450, -4500])
def test_a_typo_does_not_stretch_the_range(reaction, typo):
    reaction.loc[7, "temperature"] = typo
    reaction.to_csv("typo.csv", index=False)
    cells, said = offered("typo.csv")
    assert (cells.temperature.min(), cells.temperature.max()) == (20, 120)
    assert f"leaves out the far-off {typo}: check 1 row (line 9)" in said


def test_a_series_of_dilutions_has_no_typo():
    frame = pd.DataFrame({"c": 10.0 ** np.arange(-6, 2), "y": [1, 5, 2, 6, 3, 1, 2, 4]})
    assert offered(frame, "y")[0].c.max() > 9.9
