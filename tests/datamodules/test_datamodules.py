import numpy as np
import pytest
import torch
from scipy import stats

from nf_uncertainty.datamodules import (
    ArrayDataModule,
    BimodalDataModule,
    CubicDataModule,
    HeteroDataModule,
)
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import as_table

CDF = stats.norm.cdf
TASKS = {
    HeteroDataModule: (
        lambda x: (CDF(x, -4, 0.4) + CDF(x, 0, 0.9) + CDF(x, 4, 0.4)) / 3,
        lambda x, y: CDF(y, 7 * np.sin(x), 3 * abs(np.cos(x / 2))),
        (-4.5, 9),
    ),
    BimodalDataModule: (
        stats.expon(scale=0.5).cdf,
        lambda x, y: (CDF(y, 10 * np.sin(x)) + CDF(y, 10 * np.cos(x) + 20 - x)) / 2,
        (0, 4),
    ),
    CubicDataModule: (stats.uniform(-4, 8).cdf, lambda x, y: CDF(y, x**3, 3), (-6, 12)),
}


@pytest.mark.parametrize("task", TASKS)
def test_tasks_follow_their_definitions(task):
    inputs, targets, test_range = TASKS[task]
    (data := task()).setup()
    splits = data.splits
    assert [len(splits.pool), len(splits.test.x)] == [100_000, 2000]
    assert stats.kstest(splits.pool.ravel(), inputs).statistic < 0.006
    assert stats.kstest(splits.test.x.ravel(), "uniform", test_range).statistic < 0.04
    for x, y in (splits.pool, splits.pool_y), (data.truth.x, data.truth.samples):
        assert stats.kstest(targets(x.numpy(), y.numpy()).ravel(), "uniform").statistic < 0.008


def test_a_seed_fixes_the_rows():
    modules = [HeteroDataModule(seed=seed) for seed in (1, 1, 2)]
    for data in modules:
        data.setup()
    assert [data.labelled.y.equal(modules[0].labelled.y) for data in modules] == [True, True, False]


@pytest.mark.parametrize("form", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("pooled", [True, False])
def test_the_oracle_gets_only_the_chosen_rows_in_the_users_form(form, shape, pooled):
    asked, x = [], form([1.0, 2.0, 3.0]).reshape(shape)
    data = ArrayDataModule(
        x, x, x * 0.5 + 1 if pooled else None, lambda x: asked.append(x) or 2 * x
    )
    data.setup()
    numbers, chosen = data.draw(2)
    data.acquire(numbers)
    assert [(type(each), each.ndim, len(each)) for each in asked] == [(type(x), x.ndim, 2)]
    assert data.labelled.y[3:].equal(2 * chosen)
    assert ((chosen >= 1) & (chosen <= 3)).all()


def test_an_answer_of_the_wrong_length_adds_nothing():
    (data := ArrayDataModule([0, 1], [0, 1], [2, 3], lambda x: [1.0])).setup()
    with pytest.raises(InputError, match="given 2 rows and labelled 1"):
        data.acquire(torch.arange(2))
    assert [len(data.labelled.x), len(data.unlabelled)] == [2, 2]


def test_shares_keep_repeats_on_one_side():
    x = torch.arange(50.0).repeat(3)
    (data := ArrayDataModule(x, x, val=0.1, test=0.2)).setup()
    sides = data.labelled, data.splits.val, data.splits.test
    assert [len(rows.x) for rows in sides] == [105, 15, 30]
    assert sum(len(rows.x.unique()) for rows in sides) == 50


@pytest.mark.parametrize(
    "values",
    [
        [1, 2],
        np.array([1, 2], ">f8"),
        np.array([2, 1], "f2")[::-1],
        np.array([[1], [2]], object),
        np.broadcast_to(np.array([[1.0], [2.0]]), (2, 1)),
        torch.tensor([1, 2], dtype=torch.bfloat16),
    ],
)
def test_arrays_of_any_kind(values):
    assert as_table("x", values).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, np.nan]}, "x has NaN at row 1, column 0"),
        ({"y": np.ma.masked_equal([1, -200], -200)}, "y has NaN at row 1"),
        ({"x": [[1, 2], [3]]}, "rectangular"),
        ({"y": np.ones((2, 2, 2))}, r"got \(2, 2, 2\)"),
        ({"y": [1, 2, 3]}, "2 rows but y has 3"),
        ({"x": [1], "y": [1]}, "at least 2 rows"),
        ({"pool": [1, 2]}, "needs labels"),
        ({"pool": np.ones((3, 2)), "oracle": abs}, r"pool must have shape \(rows, 1\)"),
        ({"test": 1.5}, "share between 0 and 1"),
        ({"test": 0.01}, "no rows"),
        ({"n_train": 2.0}, "whole number"),
        ({"pool": [1], "oracle": [1]}, "must be a function"),
        ({"n_train": 3}, "only 2 rows"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ArrayDataModule(**{"x": [1, 2], "y": [1, 2]} | arguments).setup()
