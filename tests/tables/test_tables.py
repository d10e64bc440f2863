"""Reading, typing, encoding and writing tables."""

import csv
import datetime as dt
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as arrow
import pytest
import torch
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import (
    Dataset,
    Encoding,
    Reading,
    Table,
    read_blocks,
    read_table,
    reading,
    write_table,
)
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.writing import check_output, dialect_of, extended

NAN = math.nan
CLEAN = """T °C,solvent,day,y
20.5,water,1970-01-02,1.5
1250,éthanol,1970-02-14,2.25
,water,1970-01-11,-3
4,éthanol,1970-01-01,
"""
PARSED = {
    "T °C": [20.5, 1250, NAN, 4],
    "solvent": ["water", "éthanol", "water", "éthanol"],
    "day": [1, 44, 10, 0],
    "y": [1.5, 2.25, -3, NAN],
}
GERMAN = """Versuch 7, März;;;;
;;;;
T °C;solvent;day;y;
20,5; Water ;02.01.1970;1,5;
1.250,0;éthanol;14.02.1970;2,25;
;;;;
NA;water;11.01.1970;-3;
4;éthanol;01.01.1970
"""
AMERICAN = """"T °C", "solvent", "day", "Y"
20.5, water, 1/2/1970, 1.5
"1,250.0", éthanol, 2/14/1970, 2.25e0
n/a, water, 1/11/1970, −3
4, éthanol, 1 Jan 1970, NaN
"""


def dataset(content, targets="y", path="t.csv", options=None, **settings):
    if content is not None:
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    wanted = [targets] if isinstance(targets, str) else targets
    return Dataset(read_table(path, wanted, Reading(**options or {})), targets, **settings)


def parsed(data):
    columns = dict(zip(data.encoding.names, data.values, strict=True)) | {"y": data.y[:, 0]}
    return {name: values.tolist() for name, values in columns.items()}


def write(path, header, rows, dialect=None):
    write_table(Output(path, overwrite=True), header, [pd.DataFrame(rows, dtype=object)], dialect)


def rows_in(path):
    return read_table(path, ["x"]).cells.to_numpy().tolist()


def column(cells, delimiter=";", **options):
    lines = [f"x{delimiter}y", *(f"{cell}{delimiter}{row}" for row, cell in enumerate(cells))]
    return parsed(dataset("\n".join(lines), options=options))["x"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        "y\n\n" + CLEAN.replace("\n,", "\nT °C,solvent,day,y\n,"),
        CLEAN.replace("y\n", "y\n°C,,,g/L\n"),
        CLEAN.replace("y\n", "y\n[°C],(name),dd.mm.yy,-\n"),
        CLEAN.replace("y\n", "y\n-,-,,-\n"),
        CLEAN.replace(",water,1970-01-11", ",Water.,1970-01-11"),
        f"{CLEAN}\n* in a water bath\nSource: notebook 7\n",
        f"```\n{CLEAN}```\n",
        GERMAN.encode("cp1252"),
        AMERICAN,
    ],
)
def test_files_as_people_save_them(content):
    np.testing.assert_equal(parsed(dataset(content)), PARSED)


@given(
    st.text(st.characters(categories=["L"], min_codepoint=0xC0, max_codepoint=0xD7FF), min_size=1)
)
def test_valid_utf_8_is_utf_8(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "letters.csv"
    path.write_text(f"{name}H,y\n1,2\n", encoding="utf-8")
    assert read_table(path, ["y"]).header == [f"{name}H", "y"]


def test_workbooks_and_parquet():
    days = [dt.date(1970, 1, 1) + dt.timedelta(day) for day in PARSED["day"]]
    table = arrow.table({name: arrow.array(v, from_pandas=True) for name, v in PARSED.items()})
    parquet.write_table(table := table.set_column(2, "day", [days]), "t.parquet")
    np.testing.assert_equal(parsed(dataset(None, path="t.parquet")), PARSED)

    def workbook(*names):
        with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "d/m/yy"}) as book:
            book.add_worksheet("Read me").write(0, 0, "Measured in 1970")
            for sheet in map(book.add_worksheet, names):
                sheet.write(0, 0, "A title")
                for place, (name, cells) in enumerate(table.to_pydict().items(), 1):
                    sheet.write_column(2, place, [name, *cells])

    workbook("Runs")
    data = dataset(None, path="t.xlsx")
    np.testing.assert_equal(parsed(data), PARSED)
    assert data.table.lines.tolist() == [4, 5, 6, 7]
    workbook("May", "June")
    with pytest.raises(InputError, match="sheets 'May', 'June': choose one with `sheet`"):
        dataset(None, path="t.xlsx")
    np.testing.assert_equal(parsed(dataset(None, path="t.xlsx", options={"sheet": "June"})), PARSED)


def test_a_merged_cell_holds_for_its_rows():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", None, None, 8])
        sheet.merge_range(1, 0, 2, 0, 5)
        sheet.write_column(0, 1, ["y", 1, 2, 3])
    assert parsed(dataset(None, path="t.xlsx"))["x"] == [5, 5, 8]


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=6),
    st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]),
)
def test_numbers_in_any_style(cents, style):
    marks = str.maketrans({".": style[0], ",": style[1:]})
    rows = [[f"{value / 100:,.2f}".translate(marks)] for value in cents]
    table = Table("t", ["x"], pd.DataFrame(rows), delimiter=";")
    assert Column("x").parse(table).tolist() == [value / 100 for value in cents]


@given(st.lists(st.dates(dt.date(1900, 1, 1), dt.date(2200, 1, 1)), max_size=5), st.booleans())
def test_one_late_day_settles_a_column_of_dates(days, day_first):
    days = [*days, dt.date(2024, 3, 13)]
    rows = [[day.strftime("%d/%m/%Y" if day_first else "%m/%d/%Y")] for day in days]
    values = Column("x", "date").parse(Table("t", ["x"], pd.DataFrame(rows)))
    assert values.tolist() == [(day - dt.date(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "2.5"], {}, [1234, 2.5]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (["12 %", "7,5%"], {}, [12, 7.5]),
        (["-200,0", "3", "4"], {"na_values": -200}, [NAN, 3, 4]),
        (["01/02/1970", "03/01/1970"], {"day_first": True}, [31, 2]),
        (["1970-01-02T06:00+06:00", "1970-01-02 12:00"], {}, [1, 1.5]),
        (["18.00.00", "10.03.00"], {}, [18, 10.05]),
        (["6:30 PM", "12:15 am"], {}, [18.5, 0.25]),
        (["Dec-23", "Jan-24", "September-24"], {}, [19692, 19723, 19967]),
        (["Octane 95", "Marker 12", "Octane 95"], {}, ["Octane 95", "Marker 12", "Octane 95"]),
        (["1:10", "1:20", "1:100", "1:10"], {}, ["1:10", "1:20", "1:100", "1:10"]),
        (["5mg", "2,5mg", "10 mg"], {}, [5, 2.5, 10]),
        (["1e-3 M", "2e-4 M"], {}, [0.001, 0.0002]),
        (["5 minutes", "20 minutes"], {}, [5, 20]),
        (["316L", "304L", "316L"], {}, ["316L", "304L", "316L"]),
        (["CoS", "COS", "cos", "CoS"], {}, ["CoS", "cos", "cos", "CoS"]),
        (["Na", "Co", "CO", "Na", "NA"], {"na_values": "NA"}, ["Na", "Co", "CO", "Na", ""]),
        (["DMAc", "ＤＭＡｃ", "H₂O", "H2O"], {}, ["dmac", "dmac", "H2O", "H2O"]),
        (["１２．５", "3"], {}, [12.5, 3]),
        (["1970-01-02 09:00 UTC+3", "1970-01-02 10:00 GMT-02:00"], {}, [1.25, 1.5]),
        (["01/13/68", "01/13/99", "01/13/24"], {}, [-719, 10604, 19735]),
        (["13.01.70", "1970-01-03"], {}, [12, 2]),
    ],
)
def test_cells(cells, options, expected):
    np.testing.assert_equal(column(cells, **options), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1,234;1\n2;2", r"line 2, column 'x': '1,234' could mean 1234 or 1.234"),
        ("x,y\n1,1\n\n<0.1,2", r"line 4, column 'x': '<0.1' is not a number"),
        ("x,y\n5 mg,1\n2 g,2", r"line 2, column 'x': '5 mg' is not a number"),
        ("x,y\n1,1\n2,failed\n3,3", r"line 3, column 'y': 'failed' is not a number"),
        ("x,y\n1,1\n1e999,2", r"line 3, column 'x': '1e999' is not a finite number"),
        ("x,y\n01/02/2024,1\n03/04/2024,2", r"line 2, column 'x'.*`day_first`"),
        ("x,y\n13/02/2024,1\n02/13/2024,2", r"line 3, column 'x'.*day first"),
        ("x,y\n2024-02-30,1\n2024-02-01,2", r"line 2, column 'x'.*not a date"),
        ("x,y\n2024-02-01 10:00 EST,1\n2024-02-02,2", r"line 2, column 'x'.*not a date"),
        ("x,y\n10:00 UTC+3,1\n11:00 UTC+3,2", r"line 2, column 'x'.*not a time"),
        ("x,y\n10,1\n10²,2\n3,3", r"line 3, column 'x': '10²' is not a number"),
        ("x,y\n10,1\n12%,2\n30,3", r"line 3, column 'x': '12%' may be off by a factor"),
        ("x,y\n1,1\n2,2\n3,3\n4,4\n-999,5", r"line 6, column 'x'.*`na_values` -999"),
        ("x,y\n1,1\n2,2,5\n3,3", r"line 3: 3 cells under a header of 2"),
        ('x,y\n1,1\n"2,2\n3,3', r"line 3: a quote"),
        ("n,x,y\na,1,1\nb,2,2\nTotal,3,3", r"line 4: 'Total'"),
        ('x,y\n"1,250",1\n"1,375",2', "'1,250' could mean 1250 or 1.25"),
        ("n,x,y\na,1,1\nb,3,3\nMean,2,2\nSD,1,1\nMin,1,1\nMax,3,3", r"line 4: 'Mean'"),
        ("n,x,y\na,1,1\nb,3,3\nAvg.,2,2", r"line 4: 'Avg.'"),
        ("x,x,y\n1,2,3\n4,5,6", r"columns 1, 2 are all called 'x'"),
        ("x,z\n1,2", r"no column 'y'; it has 'x', 'z'"),
        ("x,y\n1,2\n3,", r"1 row with a value for 'y'"),
        ("id,y\na,2\nb,3", r"no column to use as an input.*'id' \(an identifier\)"),
        ("x,y\n", "no rows"),
        ("x,y\n" + "water,1.5\n" * 50 + "wa\0ter,2\n", "line 52 has a NUL byte"),
        ("\n \n", "is empty"),
        (b"PK\x03\x04\x00\x00\x81\x8d\x00", "not readable text"),
    ],
)
def test_refusals_name_the_place(content, message):
    with pytest.raises(InputError, match=message):
        dataset(content)


def test_a_code_for_missing_is_asked_for():
    content = "x,y\n" + "".join(f"{row / 7},{-200 if row == 5 else row}\n" for row in range(30))
    with pytest.raises(InputError, match=r"line 7, column 'y'.*`na_values` -200"):
        dataset(content)
    assert np.flatnonzero(dataset(content, options={"na_values": -200}).unlabelled).tolist() == [5]
    assert dataset(content, check_codes=False).y[5] == -200


def test_what_columns_are_used_as():
    header = ",n,Sample No,label,catalyst_id,site,notes,Reynolds number,code,y_mean,y\n"
    rows = [
        f"{i},{i + 1},{7 * i},S{i},{i % 3},lab,{'ok' * (i % 2)},{i * i},{i % 2},0,{i}\n"
        for i in range(12)
    ]
    data = dataset(header + "".join(rows), categories="code")
    assert {c.name: c.kind for c in data.encoding.columns} == {
        "catalyst_id": "category",
        "Reynolds number": "number",
        "code": "category",
    }
    assert data.left_out == {
        "column 1": "it has no name",
        "n": "row numbers",
        "Sample No": "an identifier",
        "label": "an identifier",
        "site": "the same in every row",
        "notes": "free text",
        "y_mean": "it describes a target",
    }
    assert dataset(None, inputs=["N", "label"]).encoding.names == ["n", "label"]


def test_names_do_not_mislead():
    data = dataset("NO,lot,y\n0.5,1.0,1\n2,1,2\n3,2,3\n", categories="lot")
    assert parsed(data) == {"NO": [0.5, 2, 3], "lot": ["1", "1", "2"], "y": [1, 2, 3]}


def test_earlier_predictions_are_no_inputs():
    content = "x_mean,y,Y_mean,y_mean_given,y_sample_1,epistemic_given\n1,1,1,1,1,1\n2,2,2,2,2,2"
    assert dataset(content).encoding.names == ["x_mean"]


def test_a_ratio_is_no_time():
    data = dataset("Mix ratio,duration,y\n50:50,1:30,1\n70:30,2:00,2\n50:50,2:00,3")
    assert parsed(data)["Mix ratio"] == ["50:50", "70:30", "50:50"]
    assert parsed(data)["duration"] == [1.5, 2, 2]


def test_a_time_course_is_no_count_of_rows():
    rows = [f"{i * 5 % 12 + 1},{2 * i},{i + 1},{i},{i} mg,{i},{i}\n" for i in range(12)]
    data = dataset("StdOrder,Entry,Day,load (kN),salt,n,y\n" + "".join(rows))
    assert data.encoding.names == ["Day", "load (kN)", "salt"]


def test_a_row_that_holds_a_name_is_not_the_header():
    data = dataset(",x,stirred,y\n0,1,n,5\n1,2,y,6\n2,3,n,7")
    assert parsed(data) == {"x": [1, 2, 3], "stirred": ["n", "y", "n"], "y": [5, 6, 7]}


def test_limits(monkeypatch):
    content = "x,kind,y\n" + "".join(f"{i / 3},k{i % 101},{i}\n" for i in range(303))
    assert dataset(content).left_out == {"kind": "over 100 categories"}
    with pytest.raises(InputError, match="101 categories, and the limit is 100"):
        dataset(None, categories="kind")
    monkeypatch.setattr(reading, "BLOCK_CELLS", 300)
    monkeypatch.setattr(reading, "MAX_CELLS", 500)
    assert list(map(len, read_blocks("t.csv", ["y"]))) == [100, 100, 100, 3]
    with pytest.raises(InputError, match="more than 500 cells"):
        dataset(None)


def test_no_row_is_dropped_in_silence():
    content = "a,b,y,z\n1,1,1,1\n,2,2,2\n3,3,3,\n4,4,,\n5,5,Pending,\n,,9,9\n7,7,7,7\n"
    said = "\n".join(dataset(content, ["y", "z"]).describe())
    assert "7 rows, 3 labelled, 1 unlabelled, 1 pending" in said
    assert "missing in 1 row (line 3)" in said
    assert "only some targets are given: 1 row (line 4)" in said
    assert "no input is given: 1 row (line 7)" in said


def test_the_encoding_learns_from_the_rows_it_is_given():
    data = dataset("x,s,y\n1,a,1\n,b,2\n3,a,3\n5,b,4\n900,c,5\n")
    encoding, x = data.learn(np.arange(4))
    assert x.tolist() == [
        [1, 0, 1, 0, 0],
        [3, 1, 0, 1, 0],
        [3, 0, 1, 0, 0],
        [5, 0, 0, 1, 0],
        [900, 0, 0.5, 0.5, 6],
    ]
    torch.save(encoding.plain(), "plain.pt")
    assert Encoding.from_plain(torch.load("plain.pt", weights_only=True)) == encoding


@pytest.mark.parametrize("seed", range(3))
def test_repeats_stay_on_one_side_and_a_replay_hides_the_rest(seed):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i % 20 / 2},{i}\n" for i in range(60)) + "99,\n")
    data = TableDataModule("t.csv", "y", n_train=5, seed=seed)
    data.setup()
    test = data.splits.test
    assert len(test.x) == 12
    data.acquire(data.unlabelled)
    assert not set(test.x.ravel().tolist()) & set(data.labelled.x.ravel().tolist())
    assert sorted(torch.cat([test.y, data.labelled.y]).ravel().tolist()) == list(range(60))
    assert data.labelled.x.equal(data.labelled.y % 20 / 2)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_written_text_stays_text(suffix):
    rows = [["=1+1", "007", 0.1], ["@SUM(A1)", "-5,3", 2.5], ["-", 'a "b",\nc', -1e-30]]
    write(f"out.{suffix}", ["=x", "label", "y"], rows)
    table = read_table(f"out.{suffix}", ["y"])
    guard = "'" * suffix.endswith("sv")
    assert table.header[0] == f"{guard}=x"
    assert table.column("=x").tolist() == [f"{guard}=1+1", f"{guard}@SUM(A1)", "-"]
    assert table.column("label").tolist() == [row[1] for row in rows]
    assert list(map(float, table.column("y"))) == [0.1, 2.5, -1e-30]


def test_a_workbook_gets_numbers_for_decimal_commas():
    table = dataset("x;y\n2,5;1\n1.250;2\n").table
    write("out.xlsx", table.header, table.cells, dialect_of(table))
    assert rows_in("out.xlsx") == [[2.5, 1], ["1.250", 2]]


def test_a_workbook_keeps_gaps_and_early_dates():
    write("out.xlsx", ["x", "day"], [[NAN, dt.date(1850, 1, 2)]])
    assert rows_in("out.xlsx") == [[None, "1850-01-02"]]


def test_outputs_are_whole_and_never_an_input():
    def failing():
        yield pd.DataFrame([2])
        raise InputError("stop")

    write("out.csv", ["x"], [[1]])
    with pytest.raises(InputError, match="stop"):
        write_table(Output("out.csv"), ["x"], failing())
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [["x"], ["1"]]
    assert [path.name for path in Path().iterdir()] == ["out.csv"]
    Path("link.csv").hardlink_to("out.csv")
    with pytest.raises(InputError, match="never overwritten"):
        check_output("out.csv", "link.csv")
    assert extended(["a", "a_given"], ["a"]) == ["a_given_given", "a_given", "a"]
