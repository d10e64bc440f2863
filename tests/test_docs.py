"""Each page's commands and Python blocks run, in the page's order, with a few steps of training."""

import functools
import inspect
import re
import runpy
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
from lightning import Trainer

from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ReplayBufferDataModule, SyntheticDataModule

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(sh|bash|python)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# What installs, measures, or starts other processes. The examples have a test of their own.
EXEMPT = re.compile(
    r"^(\w+=\S+ +)*(make|pip|git|tensorboard|sbatch|srun|torchrun|dask)\b"
    r"|python (benchmarks|examples)/|nf-uncertainty benchmark"
    r"|--trainer\.(devices|num_nodes|strategy)"
    r"|(from|import) (dask|distributed)|devices=[2-9]"
)
# Flags that shorten a command further. One that is not listed fails, lest it run for hours.
SHORT = dict.fromkeys(["fit", "validate", "test", "predict", "suggest"], "")
SHORT |= {"compare": "--task hetero --n_train 20"}
# What a page's reader is taken to have.
GIVEN = {
    "active-learning": "main(['fit', '--config', 'bimodal'])",
    "tables": "import numpy as np; x = x_new = np.arange(9.0)[:, None]; y = x[:, 0] ** 2",
    "dynamics": """
        import gymnasium, numpy as np
        from lightning import Trainer
        from nf_uncertainty import NflowsBase
        from nf_uncertainty.datamodules import TransitionDataModule, envs

        states, actions, next_states = np.random.rand(3, 10, 2)
        np.savez("runs.npz", states=states, actions=actions, next_states=next_states)
        model, data = NflowsBase(), TransitionDataModule("runs.npz")
        Trainer().fit(model, data)
        real, start, recorded_starts = gymnasium.make("WetChicken-v0"), states[0], states
        policy = lambda state: 0 * state
        s, a, s2 = np.random.rand(3, 6, 3, 2)
        ended = cut_off = np.zeros((6, 3), bool)
    """,
}


def steps(page):
    """The language and text of each command or Python block."""
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        block = textwrap.dedent(block)
        for step in [block] if language == "python" else block.replace("\\\n", " ").splitlines():
            if step.strip() and not step.startswith("#") and not EXEMPT.search(step):
                yield language, step


@pytest.fixture
def _short(monkeypatch):
    fit = Trainer.fit

    def short_fit(trainer, *args, **kwargs):
        active = [c for c in trainer.callbacks if isinstance(c, ActiveLearning)]
        for callback in active:
            vars(callback).update(rounds=1, first_steps=2, steps=2, figures=False)
        if not active:
            trainer.fit_loop.epoch_loop.max_steps = 2
        return fit(trainer, *args, **kwargs)

    # The command line reads its options from the signature.
    monkeypatch.setattr(Trainer, "fit", functools.wraps(fit)(short_fit))
    for init in SyntheticDataModule.__init__, ReplayBufferDataModule.__init__:
        given = inspect.signature(init).parameters.values()
        defaults = {
            p.name: p.default
            for p in given
            if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is not p.empty
        }
        monkeypatch.setattr(
            init, "__defaults__", tuple((defaults | {"pool_size": 30, "test_size": 4}).values())
        )


def run_folder(command):
    """What RUN stands for: the page's last run for a table's rows, and otherwise its first."""
    runs = sorted(
        Path("lightning_logs").glob("*/config.yaml"),
        key=lambda p: int(p.parent.name.split("_")[-1]),
    )
    return str(runs[-1 if "--input" in command else 0].parent)


@pytest.mark.usefixtures("_short")
@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(steps(page))],
    ids=lambda page: page.stem,
)
def test_a_page_can_be_followed(page):
    runpy.run_path(str(ROOT / "examples/reaction_table.py"))
    shutil.copy("runs.csv", "new.csv")
    names = {"main": main}
    exec(textwrap.dedent(GIVEN.get(page.stem, "")), names)
    for language, step in steps(page):
        print(step)
        if language == "python":
            exec(compile(step, page.name, "exec"), names)
            continue
        step = re.sub(r"\bRUN\b", lambda match: run_folder(match.string), step)
        program, *args = shlex.split(step, comments=True)
        assert program == "nf-uncertainty", "add the command to EXEMPT"
        assert args[0] in SHORT, "give the command a short form in SHORT"
        main([*args, *SHORT[args[0]].split()])
