import torch
from hypothesis import given
from hypothesis import strategies as st

from nf_uncertainty.acquisition import diverse, top


def test_saturated_scores_go_to_the_tie_break():
    scores, growing = torch.tensor([1.6, 0.2, 1.6, 1.6]), torch.tensor([5.0, 99.0, 9.0, 7.0])
    assert top(scores, 2, lambda tied: growing[tied]).tolist() == [2, 3]
    assert top(scores, 2).tolist() == [0, 2]


def test_a_diverse_batch_visits_each_peak():
    x = torch.linspace(-1, 1, 201)[:, None]
    scores = torch.exp(-((x[:, 0] - 0.7) ** 2) / 0.01) + 0.8 * torch.exp(
        -((x[:, 0] + 0.7) ** 2) / 0.01
    )
    assert (x[top(scores, 2)] > 0).all()
    assert x[diverse(scores, 2, x, torch.zeros(1, 1))].ravel().sign().tolist() == [1, -1]


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 40), st.sampled_from([0.0, 1.0]))
def test_a_diverse_batch_never_repeats_a_row_and_ignores_units(seed, rows, count, spread):
    torch.manual_seed(seed)
    x, scores = torch.randint(3, (rows, 2)).double(), spread * torch.randn(rows).double()
    picked = diverse(scores, count, x, x[:1])
    assert len(picked.unique()) == len(picked) == min(rows, count)
    moved = x * torch.tensor([2.0**-20, 2.0**20])
    assert diverse(scores, count, moved, moved[:1]).equal(picked)
