"""A DataFrame gives what the same table gives in a file, and its columns go by name."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

from nf_uncertainty import PNE
from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel, suggest
from nf_uncertainty.sklearn import UncertaintyRegressor

LAST = Path("lightning_logs/version_0/checkpoints/last.ckpt")
QUICK = {"model": PNE(hidden=[4]), "max_steps": 3}


@pytest.fixture(params=["numpy", "numpy_nullable", "pyarrow"])
def frame(request):
    """With each of pandas' kinds of type. runs.csv holds the same table."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "run": [f"{number:03}" for number in range(30)],
            "T": rng.integers(20, 90, 30),
            "c": np.where(np.arange(30) == 3, np.nan, rng.uniform(size=30)),
            "solvent": rng.choice(["DMAc", "Water", None], 30, p=[0.45, 0.45, 0.1]),
            "gas": pd.Categorical(rng.choice(["Ar", "N2"], 30)),
            "stirred": rng.uniform(size=30) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=30), "D"),
            "y": np.where(np.arange(30) < 20, rng.normal(size=30), np.nan),
        },
        index=[f"r{number % 29}" for number in range(30)],
    )
    frame.to_csv("runs.csv", index=False)
    return frame if request.param == "numpy" else frame.convert_dtypes(dtype_backend=request.param)


def test_a_fit_and_its_predictions(frame, trainer):
    before = frame.copy()
    data, on_file = (TableDataModule(source, "y", seed=0) for source in (frame, "runs.csv"))
    on_file.setup()
    trainer(max_steps=3).fit(PNE(hidden=[4]), data)
    assert data.encoding == on_file.encoding
    assert_close(data.labelled, on_file.labelled, rtol=0, atol=0)
    fitted = TableModel.load(LAST)
    expected = pd.DataFrame({k: v.numpy() for k, v in fitted.predict("runs.csv").items()})
    assert_frame_equal(fitted.predict(frame.iloc[:, ::-1]), expected.set_axis(frame.index))
    assert_frame_equal(frame, before)
    with pytest.raises(InputError, match="the DataFrame, row 0, column 'T': 'hot'"):
        fitted.predict(frame.assign(T="hot"))


def test_suggest(frame):
    batch = suggest(frame, "y", 3, pending=frame.iloc[20:22], **QUICK).to_frame()
    frame.iloc[20:22].to_csv("pending.csv", index=False)
    on_file = suggest("runs.csv", "y", 3, pending="pending.csv", **QUICK).to_frame()
    same = ["run", "T", "c", "epistemic", "y_mean", "y_std"]
    assert batch[same].to_numpy().tolist() == on_file[same].to_numpy().tolist()
    assert_frame_equal(batch[frame.columns], frame.iloc[batch.run.astype(int)])
    ideas = suggest(frame, "y", 3, ranges={"T": (20, 90, 10)}, **QUICK).to_frame()
    assert (ideas["T"].dtype, ideas.y.isna().all()) == (np.int64, True)


def test_the_regressor_reads_text_as_a_table_does(frame):
    x, y = frame.iloc[:20, :-1], frame.y.iloc[:20]
    regressor = pickle.loads(pickle.dumps(UncertaintyRegressor(**QUICK).fit(x, y)))
    (data := TableDataModule("runs.csv", "y")).setup()
    assert regressor.table_.inputs(x).equal(data.labelled.x)
    new = frame.assign(solvent=["THF", "Water"] * 15).iloc[:, ::-1]
    expected = regressor.table_.predict(new)
    mean, std = regressor.predict(new, return_std=True)
    np.testing.assert_allclose([mean, std], expected[["y_mean", "y_std"]].T)
    np.testing.assert_allclose(regressor.predict_quantiles(new), expected.filter(like="_q"))


def test_the_regressor_keeps_every_column_of_numbers():
    x = pd.DataFrame({"n": np.arange(40), "y0": np.arange(40) % 3})
    regressor = UncertaintyRegressor("GP").fit(x, 2 * x.n + x.y0)
    assert regressor.predict(pd.DataFrame({"y0": [1], "n": [10]})) == pytest.approx(21, abs=1)
    assert regressor.feature_names_in_.tolist() == ["n", "y0"]
    with pytest.warns(UserWarning, match="feature names"):
        assert regressor.predict([[10, 1]]) == pytest.approx(21, abs=1)
