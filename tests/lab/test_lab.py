"""`fit`, `predict` and `suggest` on tables."""

import csv
import math
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nf_uncertainty import load
from nf_uncertainty.acquisition import promising
from nf_uncertainty.cli import main
from nf_uncertainty.distributions import Mixture
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel, assessment, suggest
from nf_uncertainty.lab.ranges import from_ranges
from nf_uncertainty.lab.scores import baseline, gaussian, score
from nf_uncertainty.metrics import RMSE, Coverage
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.tables import Dataset, read_table, reading

ROOT = Path(__file__).parents[2]
RUN = Path("lightning_logs/version_0")
FIT = "fit --data TableDataModule --trainer.accelerator cpu --trainer.enable_progress_bar false"
MARKUP = "<script>$x^$"


def run(command):
    main(shlex.split(command))


def rows_of(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def write(path, *lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def hill(path="t.csv", measured=range(0, 21, 2), offered=range(1, 21, 2)):
    """y peaks at dose 13."""
    lines = [f"{dose},{50 - (dose - 13) ** 2}" for dose in measured]
    write(path, "dose,y", *lines, *(f"{dose}," for dose in offered))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The run of y = 10 x + 5 for the kind b, with noise of 0.5. Its table is then deleted."""
    folder, rng = tmp_path_factory.mktemp("fit"), np.random.default_rng(0)
    x, kind = rng.uniform(0, 1, 300), rng.integers(2, size=300)
    y = 10 * x + 5 * kind + rng.normal(0, 0.5, 300)
    lines = map("{};{};{}".format, x, np.array(["a", "b"])[kind], y, strict=True)
    write(folder / "t.csv", f"x;{MARKUP};y", *lines, "0.5;<b>;-999")
    run(
        f"{FIT} --data.path {folder / 't.csv'} --data.targets [y] --data.na_values -999 "
        f"--data.folds 1 --trainer.max_steps 200 --trainer.default_root_dir {folder}"
    )
    (folder / "t.csv").unlink()
    return folder / RUN


def test_the_page_stands_alone_and_keeps_markup_as_text(fitted):
    page = (fitted / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;" in page
    assert not any(part in page for part in ("<script", "<b>", "http"))
    assert page.count('src="data:image') == 2
    assert "60 rows in 1 of 5 folds" in page
    ours, theirs = page.split("<td>RMSE</td><td>y</td><td>")[1].split("</td><td>")[:2]
    assert float(ours) == pytest.approx(0.5, abs=0.2)
    assert float(theirs.split("<")[0]) == pytest.approx(math.sqrt(100 / 12 + 6.5), rel=0.2)
    saved = torch.load(fitted / "checkpoints/last.ckpt", weights_only=True)
    assert saved["TableDataModule"]["table_encoding"]["columns"][1]["levels"] == ["a", "b"]


def test_predict_needs_only_the_checkpoint(fitted, monkeypatch, capsys):
    monkeypatch.setattr(reading, "BLOCK_CELLS", 6)
    write("new.csv", f"{MARKUP};note;x", "b;=1+1;0.50", "a;;0.2", "c;;0.5", "b;;-999", "b;;0.9")
    run(f"predict --ckpt_path {fitted}/checkpoints/last.ckpt --input new.csv --output out.csv")
    assert "'x' is empty or a new category in 1 row, first on line 5" in capsys.readouterr().out
    known, other, new_kind, no_x, _ = rows = rows_of("out.csv", ";")
    ends = "mean", "std", "q05", "q50", "q95", "aleatoric_std", "epistemic_std"
    assert list(known) == [MARKUP, "note", "x", *(f"y_{e}" for e in ends), "aleatoric", "epistemic"]
    assert [row["x"] for row in rows] == ["0.50", "0.2", "0.5", "-999", "0.9"]
    assert known["note"] == "'=1+1"
    assert [float(known[f"y_{end}"]) for end in ends[:5]] == pytest.approx(
        [10, 0.5, 9.18, 10, 10.82], abs=0.35
    )
    assert float(other["y_mean"]) == pytest.approx(2, abs=0.35)
    # Either kind is possible, and so is any x.
    assert float(new_kind["y_q05"]) < 5 < 10 < float(new_kind["y_q95"])
    assert float(no_x["y_epistemic_std"]) == pytest.approx(10 / math.sqrt(12), rel=0.2)
    assert min(float(row["epistemic"]) for row in (new_kind, no_x)) > 1 > float(known["epistemic"])

    model = TableModel.load(fitted / "checkpoints/last.ckpt")
    assert model.predict("new.csv")["y_q95"].tolist() == pytest.approx(
        [float(row["y_q95"]) for row in rows], rel=1e-4
    )
    assert model.model.epistemic(model.inputs("new.csv"))[0] == pytest.approx(
        float(known["epistemic"]), abs=1e-5
    )


def test_samples(fitted):
    write("new.csv", f"x,{MARKUP}", "0.5,b", ",b")
    run(f"predict --ckpt_path {fitted}/checkpoints/last.ckpt --input new.csv --samples 400")
    rows = rows_of("predictions.csv")
    draws = np.array([[float(row[f"y_sample_{n + 1}"]) for n in range(400)] for row in rows])
    assert draws.mean(1) == pytest.approx([10, 10], abs=0.6)
    assert draws.std(1) == pytest.approx([0.5, 2.9], rel=0.3)


def test_predict_from_arrays_and_a_late_error_loses_nothing(monkeypatch):
    path = ROOT / "tests/checkpoints/format_1/PNE.ckpt"
    model = TableModel.load(path)
    x = torch.randn(3, len(model.encoding.names), dtype=torch.float64)
    lines = [",".join(map(str, row)) for row in x.tolist()]
    write("new.csv", ",".join(f"x{i}" for i in range(x.shape[1])), *lines)
    model.write("new.csv", "out.csv")
    before = rows_of("out.csv")
    assert [float(row["y0_mean"]) for row in before] == pytest.approx(
        load(path).predict(x).mean[:, 0].tolist()
    )
    monkeypatch.setattr(reading, "BLOCK_CELLS", x.shape[1])
    Path("new.csv").write_text(Path("new.csv").read_text() + "NA" + ",1" * (x.shape[1] - 1))
    with pytest.raises(InputError, match="line 5, column 'x0'"):
        model.write("new.csv", "out.csv")
    assert rows_of("out.csv") == before


def test_a_replay_resumes(capsys):
    hill(measured=range(0, 60, 2), offered=())
    run(
        f"{FIT} --data.path t.csv --data.targets y --active.rounds 1 --active.acquire 3 "
        "--active.first_steps 3 --active.steps 2 --active.figures false"
    )
    assert "6 rows that were set aside" in capsys.readouterr().out
    run(f"fit --config {RUN}/config.yaml --ckpt_path {RUN}/checkpoints/last.ckpt --active.rounds 2")
    assert [row["n_train"] for row in rows_of(RUN / "rounds.csv")] == ["10", "13", "16"]
    acquired, lines = rows_of(RUN / "acquired.csv"), Path("t.csv").read_text().splitlines()
    assert list(acquired[0]) == ["round", "row", "line", "dose", "y"]
    assert [row["round"] for row in acquired] == list("111222")
    assert all(lines[int(row["line"]) - 1] == f"{row['dose']},{row['y']}" for row in acquired)


def test_scores_of_a_normal_distribution():
    z = torch.tensor(stats.norm.ppf((np.arange(200) + 0.5) / 200))[:, None]
    rows = Rows(z, 7 + 2 * z)
    scores = score(lambda x: gaussian(0 * x + 7, torch.tensor(2.0)), rows, torch.tensor([3.0]))
    masses = stats.norm.cdf(z + 0.75) - stats.norm.cdf(z - 0.75)
    assert {name: float(value) for name, value in scores.summary().items()} == pytest.approx(
        {
            "nll": stats.norm(0, 2).entropy(),
            "step_nll": -np.log(masses / 3).mean(),
            "crps": 2 / math.sqrt(math.pi),
            "rmse": 2,
            "coverage": 0.9,
        },
        rel=0.01,
    )


def test_spikes_at_recorded_values_buy_nothing_over_the_step():
    def spikes(x):
        places = torch.arange(4.0).double().view(4, 1, 1).expand(4, len(x), 1)
        return Mixture(Members(places, torch.full_like(places, 0.02)))

    y = torch.arange(4.0)[:, None]
    summary = score(spikes, Rows(y, y), torch.ones(1)).summary()
    assert summary["nll"] < -1.5
    assert summary["step_nll"] == pytest.approx(math.log(4), abs=0.01)


def test_a_report_and_a_run_mean_the_same_by_rmse_and_coverage():
    torch.manual_seed(0)
    y = 3 * torch.randn(400, 1, dtype=torch.float64)
    predictive = baseline(y / 2 + 1)
    exact = score(predictive, Rows(y, y), torch.zeros(1)).summary()
    samples = predictive(y).sample(torch.Size([2000]))
    for name, metric in ("rmse", RMSE()), ("coverage", Coverage()):
        assert float(metric(samples, y)) == pytest.approx(float(exact[name]), rel=0.03)


def test_each_row_is_scored_once_by_a_model_that_never_saw_its_input():
    write("t.csv", "x,y", *(f"{row % 13 / 2},{row}" for row in range(39)))

    def fit(train):
        def predictive(x):
            assert not torch.isin(x, train.x).any()
            return baseline(train.y)(x)

        return predictive

    scored = assessment.cross_validate(Dataset(read_table("t.csv", ["y"]), "y"), fit)
    assert sorted(scored.model.y.ravel().tolist()) == list(range(39))


def test_pending_experiments_are_not_offered_again(capsys):
    hill()
    command = "suggest t.csv --targets y --n 3 --max_steps 5"
    run(f"{command} --output first.csv")
    run(f"{command} --output second.csv --pending first.csv")
    doses = [row["dose"] for name in ("first.csv", "second.csv") for row in rows_of(name)]
    assert len(set(doses)) == 6
    assert all(int(dose) % 2 for dose in doses)
    assert list(rows_of("first.csv")[0]) == ["dose", "y", "epistemic", "y_mean", "y_std"]
    assert "11 labelled" in capsys.readouterr().out
    write("t.csv", "dose,y", "1,1", "1,2", "2,2", "3,pending", "3,", "4,", "4,", "2,")
    batch = suggest("t.csv", "y", max_steps=5)
    assert [row[0] for row in batch.rows] == ["4"]
    assert "Only 1 candidate to choose from" in batch.notes


@pytest.mark.parametrize(("mark", "output"), [(",", "a.csv"), (".", "a.csv"), (".", "a.xlsx")])
def test_a_pending_batch_is_read_as_its_table_is(mark, output):
    ideas = [f"1{mark}{digits}" for digits in (125, 250, 375, 625)]
    write("t.csv", "c;y", "0,5;1", "0,7;2", *(f"{idea};" for idea in ideas))
    first = suggest("t.csv", "y", 2, output=output, max_steps=2)
    second = suggest("t.csv", "y", 4, pending=output, max_steps=2)
    assert sorted(row[0] for row in first.rows + second.rows) == ideas


def test_suggest_goes_where_nothing_is_known():
    rows = [f"2024-01-{1 + i},{i / 20},{'ab'[i % 2]},{i}" for i in range(20)]
    write("t.csv", "day,x,kind,y", *rows)
    write("ideas.csv", "kind,x", *(f"a,{i / 20 + 0.01}" for i in range(18)), "a,3", "new,0.5", "b,")
    batch = suggest("t.csv", "y", 2, candidates="ideas.csv", max_steps=60)
    assert sorted(row[:2] for row in batch.rows) == [["a", "3"], ["new", "0.5"]]
    assert any("lack an input" in note and "line 22" in note for note in batch.notes)
    assert any("day" in note and "left out" in note for note in batch.notes)


@pytest.mark.parametrize(("goal", "best"), [("maximize", {11, 13, 15}), ("minimize", {1, 3})])
def test_searching_for_good_values(goal, best):
    hill()
    assert int(suggest("t.csv", n=1, max_steps=120, **{goal: "y"}).rows[0][0]) in best


def test_doubt_is_traded_against_value():
    x, held = torch.arange(5.0)[:, None], torch.tensor([[-100.0]])
    value = torch.tensor([0.0, 5, 4, 0, 0])
    assert promising(value, torch.tensor([0.0, 0, 0.5, 3, 0]), 1, x, held).tolist() == [1]
    assert promising(value, torch.tensor([0.0, 0, 2, 3, 0]), 1, x, held).tolist() == [2]


def test_ranges():
    write("t.csv", "id,T,c,gas,y", "a,20,0.5,Argon,1", "b,30,0.7,N2,2", "c,25,0.6,N2,3")
    run("suggest t.csv --targets y --max_steps 5 --output next.csv --ranges T=10:90 c=0:0.4:0.1")
    rows = rows_of("next.csv")
    assert len({tuple(row.values()) for row in rows}) == 10
    assert all(10 <= int(row["T"]) <= 90 and row["id"] == row["y"] == "" for row in rows)
    assert {row["c"] for row in rows} <= {"0.0", "0.1", "0.2", "0.3", "0.4"}
    assert {row["gas"] for row in rows} == {"Argon", "N2"}


@given(low=st.floats(-1e6, 1e6), width=st.floats(1e-3, 1e6))
def test_a_range_is_filled_and_never_left(tmp_path_factory, low, width):
    write(path := tmp_path_factory.getbasetemp() / "range.csv", "x,y", "0.5,1", "2,2")
    dataset = Dataset(read_table(path, ["y"]), "y")
    values = from_ranges(dataset, {"x": (low, low + width)}, 0)[0].column("x").tolist()
    assert len(values) >= 100
    assert min(values) == low
    assert low + 0.98 * width <= max(values) <= low + width * 1.000001


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("suggest t.csv", "--targets"),
        ("suggest t.csv --targets z", "no column 'z'; it has 'dose', 'y'"),
        ("suggest t.csv --targets y --n 0", "n must be at least 1"),
        ("suggest t.csv --targets y --output ./t.csv", "never overwritten"),
        ("suggest t.csv --targets y --output next.doc", ".xlsx"),
        ("suggest t.csv --targets y --model Best", "model must be one of"),
        ("suggest t.csv --targets y --ranges dose=9:1", "range of 'dose' must be low:high"),
        ("suggest t.csv --targets y --ranges dose=1:9:inf", "range of 'dose' must be low:high"),
        ("suggest t.csv --targets y --ranges dose", "NAME=LOW:HIGH"),
        ("suggest t.csv --targets y --ranges dose=2,4", "nothing new"),
        ("suggest t.csv --targets y --candidates bad.csv", "bad.csv has no column 'dose'"),
        ("suggest t.csv --maximize y --minimize y", "--maximize or --minimize, not both"),
        ("suggest bad.csv --targets y", "line 3, column 'y': 'x' is not a number"),
        ("predict --ckpt_path gone.ckpt", "--input"),
        ("predict --ckpt_path gone.ckpt --input t.csv", "no checkpoint"),
        ("predict --ckpt_path gone.ckpt --input t.csv --output t.csv", "never overwritten"),
        (f"{FIT} --data.path bad.csv --data.targets y", "name it in --data.na_values"),
        (f"{FIT} --data.path gone.csv --data.targets y", "no file at gone.csv"),
    ],
)
def test_refusals_are_short(command, message, capsys):
    hill()
    write("bad.csv", "a,y", "1,1", "2,x")
    with pytest.raises(SystemExit, match="2"):
        run(command)
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("error: ")
    assert message in error
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "t.csv"]


def test_the_example_table_reads_as_the_walk_through_says():
    runpy.run_path(str(ROOT / "examples/reaction_table.py"))
    said = "\n".join(Dataset(read_table("runs.csv", ["yield"]), "yield").describe())
    assert said in (ROOT / "docs/tables.md").read_text(encoding="utf-8")


def test_reading_does_not_import_torch():
    code = "import sys, nf_uncertainty.tables; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
