"""A DataFrame's columns go by name, in every method and after a reload (scikit-learn#7242)."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from nf_uncertainty import PNE, NflowsBase, load
from nf_uncertainty.datamodules import ArrayDataModule, TableDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abyz"))


@pytest.mark.parametrize("table", [False, True])
def test_every_method_picks_its_columns(trainer, frame, table):
    x, y = frame[["a", "b"]], frame[["y", "z"]]
    data = TableDataModule(frame, ["y", "z"]) if table else ArrayDataModule(x, y)
    trainer(max_steps=3).fit(fitted := NflowsBase(), data)
    mixed = frame[["z", "b", "y", "a"]].assign(note="text")
    for model in fitted, load(LAST):
        for method in "predict", "aleatoric", "epistemic", "disagreement", "base_entropy":
            assert_close(getattr(model, method)(mixed), getattr(model, method)(x.to_numpy()))
        assert_close(model.log_prob(mixed, mixed), model.log_prob(x.to_numpy(), y.to_numpy()))
        assert_close(model(mixed).mean, model(x.to_numpy()).mean)
        draws = [(torch.manual_seed(0), model.sample(rows))[1] for rows in (mixed, x.to_numpy())]
        assert_close(*draws)
        assert_close(model.predict(pd.DataFrame(x.to_numpy())), model.predict(x))
        with pytest.raises(InputError, match="x needs one column named 'a'"):
            model.predict(mixed.drop(columns="a"))
    means = TableModel.load(LAST).predict(mixed[["b", "a"]])[["y_mean", "z_mean"]]
    assert means.to_numpy() == pytest.approx(fitted.predict(x).mean.numpy())


def test_pools_test_rows_and_answers_follow_the_training_columns(frame):
    x, y, turned = frame[["a", "b"]], frame[["y", "z"]], frame[["b", "a"]]
    answer = frame[["z", "y"]][:2]
    data = ArrayDataModule(x, y, turned, lambda _: answer, test=(turned, frame[["z", "y"]]))
    data.setup()
    assert data.splits.pool.equal(data.rows.x)
    assert_close(data.splits.test, data.rows)
    assert data.label(torch.arange(2)).equal(data.rows.y[:2])


def test_the_trainer_scores_a_data_module_by_name(fit, trainer, frame):
    model = fit(PNE(), ArrayDataModule(frame[["a", "b"]], frame[["y", "z"]]), max_steps=3)
    turned, judge = (frame[["b", "a"]], frame[["z", "y"]]), trainer(logger=False)
    data = ArrayDataModule(*turned, val=turned, test=turned)
    expected = float(model.log_prob(frame, frame).mean())
    assert judge.validate(model, data)[0]["val_loss"] == pytest.approx(-expected)
    assert judge.test(model, data)[0]["log_lik"] == pytest.approx(expected)
    assert_close(judge.predict(model, data)[0], model.predict(frame))


def test_a_second_fit_on_other_columns_is_refused(fit, frame):
    model = fit(PNE(), ArrayDataModule(frame[["a", "b"]], frame.y), max_steps=1)
    with pytest.raises(InputError, match=r"columns \('a', 'b'\), but the data has \('b', 'a'\)"):
        fit(model, ArrayDataModule(frame[["b", "a"]], frame.y))
