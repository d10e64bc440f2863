import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.distributions import Normal
from torch.utils.data import DataLoader

from nf_uncertainty import PNE, Nflows, NflowsBase
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule, BimodalDataModule, HeteroDataModule
from nf_uncertainty.errors import InputError

RUN = Path("lightning_logs/version_0")
LAST = RUN / "checkpoints/last.ckpt"


class Line(LightningModule):
    """A straight line with scripted scores. It shares no code with our models."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen, self.first_weights = {}, []

    def log_prob(self, x, y):
        return Normal(self.layer(x), 1).log_prob(y).sum(1)

    def sample(self, x, n):
        return Normal(self.layer(x), 1).sample((n,))

    def aleatoric(self, x):
        return 1.2 * (x[:, 0] == 3) + 1.0 * (x[:, 0] == 4)

    def epistemic(self, x):
        return 1.0 * (x[:, 0] == 6) + 0.5 * (x[:, 0] == 4)

    def training_step(self, batch, index):
        if index == 0:
            self.first_weights.append(self.layer.weight.item())
        self.seen.setdefault(self.current_epoch, set()).update(batch[0].ravel().tolist())
        return -self.log_prob(*batch).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


def quick(rounds, **settings):
    return ActiveLearning(rounds, **{"first_steps": 6, "steps": 3, "figures": False} | settings)


def numbered():
    """Rows 0 to 2 are labelled, rows 3 to 9 are the pool, and y = 10 × row."""
    x = torch.arange(10.0)
    return ArrayDataModule(x[:3], 10 * x[:3], pool=(x[3:], 10 * x[3:]))


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_right_rows_are_labelled_and_trained_on(trainer):
    """baal#200 and pytorch-lightning#9636"""
    model, data = Line(), numbered()
    trainer(quick(3, acquire=1)).fit(model, data)
    assert data.labelled.y[3:5].ravel().tolist() == [60, 40]
    assert len(data.acquired.unique()) == 3
    assert [len(rows) for rows in model.seen.values()] == [3, 4, 5, 6]
    assert len(set(model.first_weights)) == 4
    assert table(RUN / "acquired.csv")[1] == {"round": "2", "row": "1", "x0": "4.0", "y0": "40.0"}


@pytest.mark.parametrize(("criterion", "row"), [("epistemic", 6), ("aleatoric", 3), ("total", 4)])
def test_criteria(fit, criterion, row):
    fit(Line(), data := numbered(), quick(1, acquire=1, criterion=criterion))
    assert data.labelled.x[-1] == row


def test_random_choice_ignores_the_scores(fit):
    picks = set()
    for _ in range(8):
        fit(Line(), data := numbered(), quick(1, acquire=1, criterion="random"))
        picks.add(int(data.acquired))
    assert len(picks) > 2


def test_one_flow_acquires_by_total_entropy(fit):
    x, pool = torch.randn(20), torch.linspace(-2, 2, 50)
    data, model, best = ArrayDataModule(x, x**2, pool, torch.square), Nflows(), []
    note = LambdaCallback(on_train_epoch_end=lambda *_: best.append(model.aleatoric(pool).argmax()))
    fit(model, data, note, quick(1, acquire=1))
    assert data.acquired == best[0]


def test_an_exhausted_pool_ends_the_run(trainer, capsys):
    """asreview#14"""
    model = Line()
    trainer(quick(5, acquire=3)).fit(model, numbered())
    assert [row["n_train"] for row in table(RUN / "rounds.csv")] == ["3", "6", "9", "10"]
    assert len(model.seen[3]) == 10
    assert "pool is exhausted" in capsys.readouterr().out
    trainer(quick(5, acquire=3)).fit(again := Line(), numbered(), ckpt_path=LAST)
    assert not again.seen


def test_a_failed_label_costs_no_other(trainer):
    asked = []

    def oracle(x):
        asked.extend(x)
        return np.where(x == 6, np.nan, 10 * x)

    def run(**options):
        x = np.arange(10, dtype=np.float32)
        data = ArrayDataModule(x[:3], 10 * x[:3], x[3:], oracle)
        trainer(quick(2, acquire=2)).fit(Line(), data, **options)
        return data

    with pytest.raises(
        InputError, match=r"1 of 2 labels are NaN or infinite, the first at x=\[6.0\]"
    ):
        run()
    assert run(ckpt_path=LAST).labelled.y[3] == 40
    assert len(asked) == len(set(asked)) == 4


def test_from_scratch_starts_each_round_afresh(trainer):
    model, fitter = Line(), trainer(quick(2, acquire=1, from_scratch=True, steps=None))
    fitter.fit(model, numbered())
    assert model.first_weights == [model.first_weights[0]] * 3
    assert fitter.optimizers[0].state[model.layer.weight]["step"] == 6
    model = Line()
    model.reset_parameters = model.layer.reset_parameters
    trainer(quick(2, acquire=1, from_scratch=True)).fit(model, numbered())
    assert len(set(model.first_weights)) == 3


def resumes(trainer, make, step, **settings):
    def interrupt(trainer, *_):
        if trainer.global_step == step:
            raise ZeroDivisionError

    def run(*callbacks, ckpt_path=None):
        torch.manual_seed(1 if ckpt_path else 0)
        data = HeteroDataModule(n_train=10, pool_size=200, test_size=20)
        fitter = trainer(quick(3, acquire=4, **settings), *callbacks)
        fitter.fit(make(), data, ckpt_path=ckpt_path)
        return [
            (Path(fitter.log_dir) / name).read_text() for name in ("rounds.csv", "acquired.csv")
        ]

    with pytest.raises(ZeroDivisionError):
        run(LambdaCallback(on_train_batch_end=interrupt))
    whole = run()
    assert [line.split(",")[1] for line in whole[0].splitlines()[1:]] == ["10", "14", "18", "22"]
    assert run(ckpt_path=LAST) == whole


def test_every_model_resumes_to_the_same_results(trainer, make):
    """pytorch-lightning#21492"""
    resumes(trainer, make, 7)


@pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
@pytest.mark.parametrize("make", [NflowsBase, Line])
@pytest.mark.parametrize(
    "settings", [{"from_scratch": True}, {"diverse": True}, {"criterion": "random"}]
)
def test_every_option_resumes_to_the_same_results(trainer, make, settings):
    resumes(trainer, make, 11, **settings)


def test_held_out_rows_of_several_inputs_survive_a_resume(trainer):
    x, histories = torch.randn(90, 3), []
    for rounds, path in (1, None), (3, LAST), (3, None):
        torch.manual_seed(0)
        data = ArrayDataModule(x, x[:, :2].sin(), n_train=30, test=0.2)
        trainer(active := quick(rounds)).fit(NflowsBase(), data, ckpt_path=path)
        histories.append(active.history)
    assert histories[1] == histories[2]


def test_a_finished_run_takes_more_rounds(trainer):
    histories = []
    for rounds, path in (1, None), (3, LAST), (3, None):
        torch.manual_seed(0)
        trainer(active := quick(rounds)).fit(PNE(), HeteroDataModule(test_size=20), ckpt_path=path)
        histories.append(active.history)
    assert histories[1] == histories[2]
    assert len(histories[1]) == 4


@pytest.mark.parametrize(
    ("callbacks", "limit", "rounds"),
    [
        ([], {"max_epochs": 2}, 2),
        ([LambdaCallback(on_train_batch_end=lambda t, *_: setattr(t, "should_stop", True))], {}, 1),
        ([EarlyStopping("val_loss", min_delta=99, patience=2)], {}, 3),
    ],
)
def test_limits_stop_between_rounds(trainer, callbacks, limit, rounds):
    fitter = trainer(active := quick(9), *callbacks, **limit)
    fitter.fit(PNE(), data := HeteroDataModule(test_size=20))
    assert len(data.acquired) == 10 * (rounds - 1)
    assert len(active.history) == rounds
    assert fitter.global_step == 6 + 3 * (rounds - 1)


def test_runs_without_a_logger_keep_their_own_results(trainer):
    for rounds in 1, 2:
        trainer(quick(rounds, acquire=1), logger=False).fit(PNE(), numbered())
    assert [len(table(path)) for path in ("rounds.csv", "run_1/rounds.csv")] == [2, 3]
    assert len(list(Path("checkpoints").iterdir())) == 2


def test_misuse_is_refused(trainer):
    x = torch.rand(5)
    for model, data, options, message in [
        (PNE(), numbered(), {"max_steps": 50}, "max_steps"),
        (PNE(), ArrayDataModule(x, x), {}, "needs candidates"),
        (PNE(), DataLoader(list(zip(x, x, strict=True))), {}, "data module with a pool"),
        (type("Mute", (Line,), {"sample": None})(), numbered(), {}, "Mute to have sample"),
        (
            type("Lost", (Line,), {"epistemic": lambda _, x: x[:, 0] * np.nan})(),
            numbered(),
            {},
            "not finite",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            trainer(quick(1), **options).fit(model, data)
    (used := trainer(quick(0))).fit(PNE(), numbered())
    with pytest.raises(InputError, match="already trained"):
        used.fit(PNE(), numbered())


def test_unfit_checkpoints_are_refused(trainer):
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=4, save_top_k=-1)
    trainer(quick(1), saver).fit(PNE(), numbered())
    with pytest.raises(InputError, match="within a round"):
        trainer(quick(1)).fit(PNE(), numbered(), ckpt_path="saved/step=4.ckpt")
    trainer(quick(1), default_root_dir="whole").fit(PNE(), numbered())
    for active, data, message in [
        (quick(2, criterion="random"), numbered(), "has criterion=None, but this one random"),
        (quick(2), HeteroDataModule(), "has data=ArrayDataModule"),
    ]:
        with pytest.raises(InputError, match=message):
            trainer(active).fit(
                PNE(), data, ckpt_path="whole/lightning_logs/version_0/checkpoints/last.ckpt"
            )
    with pytest.raises(InputError, match="other data"):
        trainer(quick(1)).fit(PNE(), ArrayDataModule([1, 2], [3, 4]), ckpt_path="saved/step=4.ckpt")


def test_a_run_learns_and_logs_against_the_labels(trainer):
    trainer(ActiveLearning(rounds=10)).fit(NflowsBase(), BimodalDataModule())
    rows = table(RUN / "rounds.csv")
    assert float(rows[-1]["kl"]) < 0.36
    assert float(rows[-1]["kl"]) == pytest.approx(float(rows[-1]["kl_exact"]), abs=0.04)
    events = EventAccumulator(str(RUN), {"images": 0}).Reload()
    for name in "kl", "kl_exact", "energy", "sample_error", "rmse", "log_lik", "log_lik_unit":
        assert [event.step for event in events.Scalars(f"active/{name}")] == list(
            range(100, 201, 10)
        )
        logged = [event.value for event in events.Scalars(f"active/{name}")]
        assert logged == pytest.approx([float(row[name]) for row in rows])
    assert [event.step for event in events.Images("active/fit")] == [100, 200]
    assert {path.stem for path in (RUN / "figures").iterdir()} == {"fit", "acquired", "rounds"}


def test_several_inputs_and_outputs_in_float64(trainer):
    x = np.random.default_rng(0).normal(size=(80, 3))
    data = ArrayDataModule(x, np.sin(x[:, :2]), n_train=20, test=0.25)
    trainer(quick(2, figures=True, diverse=True)).fit(NflowsBase(), data)
    assert data.labelled.y.numpy() == pytest.approx(np.sin(data.labelled.x.numpy()[:, :2]))
    assert len(torch.cat([data.labelled.x, data.splits.test.x]).unique(dim=0)) == 60
    assert np.isfinite(float(table(RUN / "rounds.csv")[-1]["rmse"]))
    assert (RUN / "figures/fit.png").exists()
