"""Loaders whose rows do not fit in memory."""

from itertools import count

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback
from scipy import stats
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from nf_uncertainty import GP, PNE, load
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.hold_out import HoldOut
from nf_uncertainty.training.rows import forms_of
from nf_uncertainty.training.sample import SAMPLE_ROWS, Stream, TrainingRows

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


def sine(rows, reach=3.0):
    x = torch.empty(rows).uniform_(-reach, reach)
    return x, x.sin() + 0.2 * torch.randn(rows)


class Batches(IterableDataset):
    def __init__(self, batches=None, make=lambda number: sine(128)):
        self.batches, self.make, self.pulled = batches, make, 0

    def __iter__(self):
        for number in count() if self.batches is None else range(self.batches):
            self.pulled += 1
            yield self.make(number)


def loader(dataset):
    return DataLoader(dataset, batch_size=None)


def is_good(model, x, y):
    low, high = model.predict(x).quantiles[..., 0]
    covered = ((low < y) & (y < high)).float().mean()
    return (
        model.log_prob(x, y).mean() > -stats.norm.entropy(scale=0.2) - 0.1 and 0.86 < covered < 0.94
    )


def test_a_few_steps_pull_a_few_batches(fit):
    fit(PNE(), loader(stream := Batches(3000)), max_steps=20)
    assert stream.pulled < 45


def test_an_endless_stream_is_learned_and_the_fit_stops(trainer):
    (fitter := trainer()).fit(model := PNE(), loader(Batches()))
    assert is_good(model, *sine(4000))
    assert model.regulariser.rows == pytest.approx(128 * fitter.global_step, rel=0.05)


def test_one_pass_of_unknown_length_ends_calibrated_and_can_be_extended(trainer):
    (fitter := trainer(max_epochs=1)).fit(model := PNE(), loader(Batches(450)))
    assert fitter.global_step == 450
    assert model.regulariser.rows == pytest.approx(128 * 450, rel=0.05)
    assert is_good(model, *sine(4000))
    (fitter := trainer(max_epochs=2)).fit(PNE(), loader(Batches(450)), ckpt_path=LAST)
    assert fitter.global_step == 900


def test_the_first_batches_do_not_fix_the_scaling_or_what_is_known(fit):
    stream = Batches(make=lambda number: sine(128, 0.01 if number < 30 else 3))
    model = fit(PNE(), loader(stream), max_steps=900)
    assert is_good(model, *sine(4000))
    assert model.epistemic([2.5]) < 0.05 < model.epistemic([5.0])


def test_a_large_indexed_data_set_is_not_read_first(fit):
    class Counted(TensorDataset):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    read = []
    model = fit(PNE(), DataLoader(Counted(*sine(100_000)), 100, shuffle=True), max_steps=5)
    assert len(read) < 3000
    assert model.regulariser.rows == 100_000


@settings(max_examples=10)
@given(st.integers(0, 99), st.booleans())
def test_the_sample_is_even_bounded_and_counts_each_row_once(seed, grid):
    torch.manual_seed(seed)
    x = (torch.arange(60_000.0) if grid else torch.rand(60_000).sort().values)[:, None]
    rows = Rows(x, x if grid else torch.randn_like(x))
    first = rows.take(slice(2000))
    stream, held = Stream(TrainingRows(first, forms_of(first))), HoldOut(first, sample=True)
    for start in [*range(0, 60_000, 1000)] * 2:
        stream.note(rows.take(slice(start, start + 1000)), last=start == 59_000)
    stream.refresh(None)
    assert len(stream.rows.x) == SAMPLE_ROWS
    assert stream.count == pytest.approx(60_000, rel=0.03)
    assert stats.kstest(stream.rows.x[:, 0] / x.max(), "uniform").statistic < 0.02
    later = HoldOut(stream.rows, sample=True)
    assert later(rows).equal(held(rows))
    assert len(later.held.x) / len(stream.rows.x) == pytest.approx(0.15, abs=0.01)


def test_held_out_rows_of_a_stream_give_no_gradient(fit):
    def check(trainer, model, batch, _):
        if model.course.hold_out is not None:
            rows = model.course.hold_out.held
            losses.append(float(model.training_step(rows, 0).detach()))

    losses = []
    fit(PNE(), loader(Batches()), LambdaCallback(on_train_batch_start=check), max_steps=40)
    assert set(losses) == {0}


def test_a_stream_of_counts_keeps_their_frequencies(fit):
    def counts(number):
        x = torch.randint(4, (128, 2)).float()
        return x, torch.poisson(1 + x[:, 0])

    model = fit(PNE(), loader(Batches(make=counts)), max_steps=300)
    found = model.predict([[0, 1], [3, 2]]).aleatoric_std[:, 0]
    assert found.tolist() == pytest.approx([1, 2], rel=0.25)


def test_repeats_of_an_input_in_a_stream_are_held_out_together():
    rows = Rows(torch.randn(100, 3).repeat(20, 1), torch.randn(2000, 1))
    held = HoldOut(rows, sample=True)(rows).view(20, 100)
    assert held.any()
    assert (held == held[0]).all()


@pytest.mark.parametrize("step", [230, 620])
def test_a_fit_that_is_stopped_within_a_cycle_is_calibrated(trainer, step):
    def stop(trainer, *_):
        trainer.should_stop = trainer.global_step >= step

    def draw(rows):
        x = torch.randn(rows, 3)
        return x, x[:, 0].sin() * x[:, 1] + 0.02 * torch.randn(rows)

    data = loader(Batches(make=lambda number: draw(128)))
    trainer(LambdaCallback(on_train_batch_end=stop)).fit(PNE(recipe="plain"), data)
    x, y = draw(4000)
    low, high = load(LAST).predict(x).quantiles[..., 0]
    assert 0.85 < ((low < y) & (y < high)).float().mean() < 0.96


def test_a_gp_gets_all_rows_of_a_stream_or_refuses_it(fit):
    assert len(fit(GP(), loader(Batches(20)), max_steps=1).train_x.rows) == 20 * 128
    with pytest.raises(InputError, match="GP takes at most"):
        fit(GP(), loader(Batches()))


def test_bad_streams_are_refused(fit):
    class Once(Batches):
        def __iter__(self):
            return iter(()) if self.pulled else super().__iter__()

    def late_nan(number):
        x, y = sine(128)
        return x, y * (torch.nan if number == 50 else 1)

    for data, message in [
        (iter([sine(9)]), "only once"),
        ([[part.numpy() for part in sine(9)]], "must hold tensors"),
        (loader(Once(3)), "start anew in each epoch"),
        (loader(Batches(0)), "gives no batch"),
        (loader(Batches(make=late_nan)), "latest rows, y has NaN"),
        (loader(Batches(make=lambda n: (torch.rand(4, n + 1), torch.rand(4)))), "one shape"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(PNE(), data)
