"""A whole Bimodal run against a bare torch loop, and against the paper's recipe on plain nflows.

Our runs evaluate, log, draw and save as they do by default. The bare loop takes the same steps
and evaluation and writes nothing. The recipe is timed at rounds 25 and 75, whose mean is the
mean round's size, without evaluation.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import plain_nflows
from common import MODELS, fit, prepare
from lightning import seed_everything

from nf_uncertainty.acquisition import choose
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import BimodalDataModule, PoolDataModule
from nf_uncertainty.metrics.evaluation import evaluate
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.schedule import Cycle

ROUNDS = 100


def timed(function: Callable[..., object], *args: object) -> float:
    seed_everything(0, verbose=False)
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def bare_loop() -> None:
    model, data = MODELS["NflowsBase"](), BimodalDataModule()
    data.setup()
    prepare(model, data.labelled)
    model.fitted, optimizer = True, model.configure_optimizers()
    for number in range(ROUNDS + 1):
        prepare(model.train(), data.labelled)
        data.steps = model.round_steps[number > 0]
        for step, batch in enumerate(data.train_dataloader()):
            for group in optimizer.param_groups:
                group["lr"] = model.lr * Cycle(0, data.steps).rate(step)
                group["weight_decay"] = model.regulariser.decay(group["decay"])
            optimizer.zero_grad()
            model.batch_loss(Rows(*batch)).backward()
            model.configure_gradient_clipping(optimizer)
            optimizer.step()
        evaluate(model.eval(), data.splits.test, data.labelled.y, data.truth)
        numbers, x = data.draw(1000)
        data.acquire(numbers[choose(model, x, 10, "epistemic")])


def with_trainer(name: str, folder: str) -> None:
    callback = ActiveLearning(ROUNDS)
    fit(
        MODELS[name](),
        BimodalDataModule(),
        callback,
        barebones=False,
        default_root_dir=folder,
        enable_model_summary=False,
    )


def with_command(folder: str, config: str = "bimodal", model: str = "NflowsBase") -> None:
    command = [sys.executable, "-m", "nf_uncertainty", "fit", "--config", config, "--model", model]
    subprocess.run(
        [*command, "--trainer.accelerator=cpu"], cwd=folder, check=True, capture_output=True
    )


def peak_mib() -> float:
    """The most memory that any command so far has used."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / unit


def recipe_seconds(data: PoolDataModule, timed_steps: int) -> float:
    data.setup()
    pool, start = Rows(data.splits.pool, data.splits.pool_y), len(data.labelled.x)
    rounds = [
        plain_nflows.paper_round(*pool.take(slice(start + 10 * n)), pool.x[-1000:], timed_steps)
        for n in (25, 75)
    ]
    return sum(rounds) / 2 * (ROUNDS + 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--skip-recipe", action="store_true", help="It takes several minutes.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = {"NflowsBase, command line with start-up": timed(with_command, folder)}
        times |= {name: timed(with_trainer, name, folder) for name in options.models}
    print(f"Peak memory of the command: {peak_mib():.0f} MiB")
    bare = timed(bare_loop)
    print(f"Bare loop: {bare:.1f} s")
    recipe = None
    if not options.skip_recipe:
        recipe = recipe_seconds(BimodalDataModule(), plain_nflows.STEPS)
        print(f"The paper's recipe: {recipe:.0f} s")
    for name, ours in times.items():
        line = f"{name}: {ours:.1f} s"
        line += f", {recipe / ours:.0f}x faster than the recipe" if recipe else ""
        print(
            line + (f", {ours / bare:.2f}x the bare loop" if name.startswith("NflowsBase") else "")
        )
