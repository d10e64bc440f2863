"""Full disks, failing oracles, NaN, damaged checkpoints, refusals and limits."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

from nf_uncertainty import GP, PNE, load
from nf_uncertainty.callbacks import ActiveLearning, ledger
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime import limits
from nf_uncertainty.tables.kinds import MAX_CATEGORIES

RUN = Path("lightning_logs/version_0")
LAST = RUN / "checkpoints/last.ckpt"
X = torch.linspace(0, 1, 50)
FULL = OSError(errno.ENOSPC, "No space left on device")


class Lab:
    """An oracle that never gives the same answer twice, and keeps its bills."""

    def __init__(self, trainer):
        self.trainer, self.paid, self.closes_at = trainer, [], None

    def __call__(self, x):
        if len(self.paid) == self.closes_at:
            self.closes_at = None
            raise ConnectionError
        self.paid += x.tolist()
        return x.double() + len(self.paid) / 3

    def run(self, *callbacks, ckpt_path=None):
        torch.manual_seed(0)
        data = ArrayDataModule(X[:5], X[:5], X[5:], self)
        active = ActiveLearning(3, acquire=2, first_steps=2, steps=2, figures=False)
        self.trainer(active, *callbacks).fit(PNE(2, [4]), data, ckpt_path=ckpt_path)
        return data.labelled.y[5:, 0].tolist()

    def finish(self, ckpt_path=LAST):
        """Resume, and check that every label was paid for once and is used as it came."""
        labels = self.run(ckpt_path=ckpt_path)
        assert labels == [x + (row // 2 + 1) * 2 / 3 for row, x in enumerate(self.paid)]


@pytest.fixture
def lab(trainer):
    return Lab(trainer)


def crash_at(step):
    return LambdaCallback(on_train_batch_end=lambda trainer, *_: 1 / (trainer.global_step - step))


@pytest.mark.parametrize("paid", [0, 4])
def test_an_oracle_that_raises_loses_no_label(lab, paid):
    lab.closes_at = paid
    with pytest.raises(ConnectionError):
        lab.run()
    lab.finish()


def test_labels_outlive_rare_checkpoints_a_torn_line_and_a_move(lab):
    with pytest.raises(ZeroDivisionError):
        lab.run(crash_at(7), ModelCheckpoint(every_n_epochs=2))
    with (RUN / ledger.NAME).open("a") as file:
        file.write('{"run": "')
    shutil.move(RUN, "moved")
    lab.finish("moved/checkpoints/last.ckpt")


def test_a_resume_that_dies_before_its_own_checkpoint_loses_no_label(lab):
    with pytest.raises(ZeroDivisionError):
        lab.run(LambdaCallback(on_train_epoch_start=lambda t, _: t.current_epoch == 1 and 1 / 0))
    shutil.copy(LAST, "copy.ckpt")
    with pytest.raises(ZeroDivisionError):
        lab.run(crash_at(5), ckpt_path="copy.ckpt")
    lab.finish("copy.ckpt")


@pytest.mark.parametrize("name", ["last.ckpt", "acquired.csv", "rounds.csv", ledger.NAME])
def test_a_full_disk_loses_no_label(lab, monkeypatch, name):
    replace, write = Path.replace, ledger._write

    def fill_draft(draft, path):
        if path.name == name and len(lab.paid) == 4:
            raise FULL
        return replace(draft, path)

    def fill_ledger(file, content):
        write(file, content[: len(content) // 2] if content.isspace() else content)
        if name == ledger.NAME and content.isspace() and lab.paid:
            raise FULL

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fill_draft)
        patch.setattr(ledger, "_write", fill_ledger)
        with pytest.raises(OSError, match="No space"):
            lab.run()
    lab.finish()


def test_labels_that_cannot_be_written_are_in_the_error(lab, monkeypatch):
    def only_blanks(file, content):
        if not content.isspace():
            raise FULL

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "_write", only_blanks)
        with pytest.raises(OSError, match="add this line") as error:
            lab.run()
    line = str(error.value).split("resume: ")[1]
    assert json.loads(line)["x"] == [[x] for x in lab.paid]
    (RUN / ledger.NAME).write_text(line)
    lab.finish()


class Lost(PNE):
    """Its loss turns NaN, with or without its gradients."""

    spreads = False

    def loss(self, members, y):
        loss = super().loss(members, y)
        if self.global_step < 4:
            return loss
        return loss * torch.nan if self.spreads else loss + torch.nan


@pytest.mark.parametrize("spreads", [False, True])
@pytest.mark.parametrize("active", [False, True])
def test_a_nan_loss_stops_the_run_before_the_next_checkpoint(lab, trainer, spreads, active):
    (model := Lost()).spreads = spreads
    stops = ActiveLearning(3, first_steps=2, steps=2, figures=False)
    fitter = trainer(stops if active else ModelCheckpoint(every_n_train_steps=2))
    with pytest.raises(InputError, match="diverged: the loss is NaN"):
        fitter.fit(model, ArrayDataModule(X, X, oracle=lab))
    assert (torch.load(LAST)["global_step"], fitter.global_step) == (4, 6)
    assert load(LAST, cls=Lost).epistemic(X).isfinite().all()


def test_a_diverging_gp_says_so(fit):
    with pytest.raises(InputError, match="diverged"):
        fit(GP(lr=1e300), ArrayDataModule(X, X), max_steps=9)


def test_damaged_and_foreign_checkpoints_do_not_resume(trainer):
    (fitter := trainer(max_steps=2)).fit(PNE(), ArrayDataModule(X, X))
    fitter.save_checkpoint("weights", weights_only=True)
    content, checkpoint = bytearray(LAST.read_bytes()), torch.load(LAST)
    Path("cut").write_bytes(content[:-30])
    Path("empty").touch()
    content[content.index(checkpoint["state_dict"]["head.network.weight"].numpy().tobytes())] ^= 1
    Path("flipped").write_bytes(content)
    torch.save({"state_dict": {}}, "bare")
    torch.save(checkpoint | {"nf_uncertainty": None}, "foreign")
    torch.save(checkpoint | {"nf_uncertainty": {"format": 1}}, "headless")
    torch.save(checkpoint | {"state_dict": {}}, "hollow")
    for path, message in {
        "cut": "cut short",
        "empty": "cut short",
        "flipped": "damaged",
        "bare": "not a Lightning checkpoint",
        "foreign": "not written by",
        "headless": "lacks its model's settings",
        "hollow": "weights are missing",
        "weights": "only weights",
    }.items():
        with pytest.raises(InputError, match=message):
            trainer().fit(PNE(), ArrayDataModule(X, X), ckpt_path=path)
    assert list(RUN.parent.iterdir()) == [RUN]


@pytest.mark.parametrize(
    "options",
    [
        "--config hetero --trainer.max_steps 9",
        "--config hetero --model GP --active.rounds 5000",
        "--config hetero --model GP --active null --data.n_train 15000",
        "--data TableDataModule --data.path t.csv --data.targets y --data.n_train 9",
    ],
)
def test_a_refused_command_leaves_no_folder(options):
    Path("t.csv").write_text("x,y\n1.5,2\n2.5,4\n4.5,1\n")
    with pytest.raises(SystemExit, match="2"):
        main(f"fit {options}".split())
    assert list(RUN.parent.iterdir()) == []


def test_a_refusal_keeps_what_the_trainer_logged_before(trainer, trained):
    (judge := trainer()).validate(trained("PNE"), ArrayDataModule(X, X, val=0.5), verbose=False)
    with pytest.raises(InputError, match="n_train"):
        judge.fit(PNE(), ArrayDataModule(X, X, n_train=99))
    assert list(RUN.glob("events.*"))


def test_sizes_past_the_limits_are_refused_and_documented(fit):
    most = limits.LIMITS
    with pytest.raises(InputError, match="at most 500 members, got 501"):
        PNE(members=most["members"] + 1)
    for name, sizes in {
        "inputs": (most["inputs"] + 1, 1),
        "outputs": (1, most["outputs"] + 1),
    }.items():
        with pytest.raises(InputError, match=f"{name}, got"):
            fit(PNE(), ArrayDataModule(*(torch.randn(3, size) for size in sizes)))
    GP().require_room(14_142, 1)
    with pytest.raises(InputError, match="at most 14142 rows"):
        GP().require_room(14_143, 1)
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    for name, limit in (most | {"categories in a column": MAX_CATEGORIES}).items():
        assert f"| {name.capitalize()} | {limit:,} |" in page
