"""A small run that sends itself a signal. `launch` gives it `job`, `moment` and `kill`.

A moment is a number of calls within the package, or the name of a file that is being replaced.
"""

import inspect
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import torch
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader, TensorDataset

from nf_uncertainty import PNE, NflowsBase
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models import RECIPES
from nf_uncertainty.training import schedule


def oracle(x):
    with open("paid", "a") as file:
        file.writelines(f"{row}\n" for row in x.tolist())
    return x.double().sum(1).sin()


def run(job, *callbacks):
    seed_everything(0, verbose=False)
    saved = sorted(Path().glob("lightning_logs/*/checkpoints/last.ckpt"))
    x, pool, test = torch.randn(3, 40, 2)
    if job == "active":
        model = NflowsBase(members=2, hidden=[4])
        data = ArrayDataModule(x[:12], x[:12].sum(1).sin(), pool, oracle, test=(test, test[:, 0]))
        callbacks += (ActiveLearning(4, acquire=5, first_steps=3, steps=2, figures=False),)
    else:
        # Several cycles in a few steps.
        schedule.PATIENT_UNTIL, schedule.LAST_CYCLE = 12, 12
        for name, recipe in RECIPES.items():
            RECIPES[name] = replace(recipe, pace=replace(recipe.pace, first_cycle=6))
        model = PNE(members=2, hidden=[4])
        data = DataLoader(TensorDataset(x, x.sum(1).sin()), 8, shuffle=True)
    quiet = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(callbacks=list(callbacks), **quiet)
    trainer.fit(model, data, ckpt_path=saved[-1] if saved else None)
    result = {path.name: path.read_text() for path in Path(trainer.log_dir).glob("*.csv")}
    return result | {"steps": trainer.global_step, "scores": model.log_prob(x, x[:, 0]).tolist()}


def main(job, moment, kill):
    torch.set_num_threads(1)
    # A test run in the background would otherwise hand down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls, replace = 0, Path.replace

    def count(frame, *_):
        nonlocal calls
        ours = frame.f_globals.get("__name__", "").startswith("nf_uncertainty")
        # A generator is also called to close it, where Python drops a KeyboardInterrupt.
        if ours and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            calls += 1
            if calls == moment:
                names = []
                while frame := frame.f_back:
                    names.append(frame.f_code.co_name)
                if "buy" in names:
                    Path("killed while buying").touch()
                os.kill(os.getpid(), kill)

    def tear(draft, path):
        if Path(path).name == moment and Path(path).exists():
            os.truncate(draft, draft.stat().st_size // 2)
            os.kill(os.getpid(), kill)
        return replace(draft, path)

    Path.replace = tear
    sys.settrace(count)
    result = run(job, LambdaCallback(on_fit_end=lambda *_: sys.settrace(None)))
    Path("result.json").write_text(json.dumps([calls, result]))


if __name__ == "__main__":
    main(**{name: globals()[name] for name in ("job", "moment", "kill")})
