"""One of two processes of a DDP run. `launch` gives it `rank`, `port` and the `job`'s name.

The jobs write what they saw to `RANK.pt`, for the test to compare.
"""

import os
import signal
import sys
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

from nf_uncertainty import GP, PNE, NflowsBase, cli
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models import BUILT_IN, RECIPES
from nf_uncertainty.training import schedule

X = torch.randn(160, 2, generator=torch.Generator().manual_seed(0))
# Rounded, so that each rank dithers the held-out rows in its own way.
Y = (4 * X.sum(1).sin()).round()
small = partial(NflowsBase, members=2, hidden=[4])


def fit(name, model, data, *callbacks, ckpt_path=None, **options):
    batches = []
    note = LambdaCallback(on_train_batch_start=lambda t, m, batch, i: batches.append(batch[0]))
    trainer = Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(timeout=timedelta(seconds=60)),
        callbacks=[note, *callbacks],
        default_root_dir=name,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model, data, ckpt_path=ckpt_path)
    same = model.state_dict() | {"boost": model.regulariser.boost, "steps": trainer.global_step}
    if isinstance(data, ArrayDataModule):
        same |= data.labelled._asdict()
    return {"same": same, "batch": batches[-1], "rows": model.regulariser.rows}


def failure(*args, **kwargs):
    try:
        fit(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def learn(name, model, rounds=3, fails_at=None, **options):
    def oracle(x):
        path = Path(f"{name}.paid")
        if path.exists() and len(path.read_text().splitlines()) == fails_at:
            raise ZeroDivisionError("the lab is closed")
        with path.open("a") as file:
            file.writelines(f"{row}\n" for row in x.tolist())
        return x.sum(1).sin() + torch.rand(len(x))

    data = ArrayDataModule(X[:12], Y[:12], oracle=oracle, test=(X[-9:], Y[-9:]))
    active = ActiveLearning(rounds, candidates=20, acquire=6, first_steps=3, steps=2, figures=False)
    return (failure if fails_at else fit)(name, model, data, active, **options)


def stop_at(step):
    return LambdaCallback(on_train_batch_end=lambda trainer, *_: 1 / (trainer.global_step - step))


class Endless(IterableDataset):
    def __init__(self, rank):
        self.stream = torch.Generator().manual_seed(rank)

    def __iter__(self):
        while True:
            x = torch.randn(300, X.shape[1], generator=self.stream)
            yield x, x[:, 0]


def python(rank):
    # Several cycles in a few steps.
    schedule.PATIENT_UNTIL, schedule.LAST_CYCLE = 12, 12
    for name, recipe in RECIPES.items():
        RECIPES[name] = replace(recipe, pace=replace(recipe.pace, first_cycle=6))
    last = "{}/lightning_logs/version_0/checkpoints/last.ckpt".format
    runs = {name: learn(name, make(), rounds=2) for name, make in BUILT_IN.items()}
    rows = TensorDataset(X, Y)
    own_shard = DistributedSampler(rows, 2, rank)
    runs |= {
        "arrays": fit("arrays", small(), ArrayDataModule(X, Y, val=0.2)),
        "pieces": fit("pieces", PNE(2, [4]), ArrayDataModule(X, Y, batch_size=4000), max_steps=3),
        "stream": fit("stream", small(), DataLoader(Endless(rank), None), max_steps=30),
        "gp": fit("gp", GP(), ArrayDataModule(X, Y), max_steps=3),
        "shard": fit("shard", small(), DataLoader(rows, 16, sampler=own_shard), max_steps=3),
    }
    errors = {"unlike": failure("unlike", small(), ArrayDataModule(torch.randn(160), Y))}
    for name in "whole", "broken":
        torch.manual_seed(rank)
        loader, path = DataLoader(rows, 16, shuffle=True), None
        if name == "broken":
            errors["fit"] = failure("broken-fit", small(), loader, stop_at(12))
            path = last("broken-fit")
            torch.manual_seed(rank)
        runs[f"{name}-fit"] = fit(f"{name}-fit", small(), loader, ckpt_path=path)
        torch.manual_seed(rank)
        if name == "broken":
            errors["oracle"], path = learn(name, small(), fails_at=6), last(name)
        runs[name] = learn(name, small(), ckpt_path=path)
    torch.save({"runs": runs, "errors": errors}, f"{rank}.pt")


def terminated(rank):
    def send(trainer, *_):
        if trainer.global_step == 5 and rank == 0:
            os.kill(os.getpid(), signal.SIGTERM)

    fit("run", small(), ArrayDataModule(X, Y), LambdaCallback(on_train_batch_end=send))


def main(rank, port, job):
    torch.set_num_threads(1)
    os.environ.pop("PL_GLOBAL_SEED", None)
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    # As in a script without a seed.
    torch.manual_seed(100 + rank)
    if job in ("python", "terminated"):
        globals()[job](rank)
    else:
        with open(f"{rank}.out", "w") as sys.stdout:
            cli.main(job.split())
        sys.stdout = sys.__stdout__


if __name__ == "__main__":
    main(**{name: globals()[name] for name in ("rank", "port", "job")})
