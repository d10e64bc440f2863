"""Scoring and a whole run on Hopper, against the paper's estimator and recipe on plain nflows.

The baselines are those of scoring.py and whole_run.py. Our run is the command with its start-up,
evaluation, logs and figures, once the buffers are cached.
"""

import argparse
import tempfile

import plain_nflows
from common import fit, seconds
from lightning import seed_everything
from scoring import PAPER_SAMPLES
from whole_run import peak_mib, recipe_seconds, timed, with_command

from nf_uncertainty import NflowsBase
from nf_uncertainty.acquisition import choose
from nf_uncertainty.datamodules import HopperDataModule

TIMED_STEPS = 100
# The paper's estimator takes the same time for each candidate, and minutes for all in output space.
TIMED_CANDIDATES = 40


def scoring(cls: type, data: HopperDataModule) -> None:
    model, x = fit(cls(), data, max_steps=200), data.splits.pool[:1000].float()
    flows = [plain_nflows.member(14, 11, 64) for _ in range(plain_nflows.MEMBERS)]
    members, some = flows, x[:TIMED_CANDIDATES]
    if cls is NflowsBase:
        members, some = [flow._distribution for flow in flows], x
    paper = seconds(lambda: plain_nflows.paper_epistemic(members, some, PAPER_SAMPLES[cls]), 1)
    paper *= len(x) / len(some)
    print(f"{cls.__name__}: the paper's estimator takes {paper:.2f} s")
    for name, call in (
        ("all scores", lambda: model.epistemic(x)),
        ("choosing 10", lambda: choose(model, x, 10, "epistemic")),
    ):
        ours = seconds(call, 1)
        print(f"  {name}: {ours * 1e3:.1f} ms, {paper / ours:.0f}x faster")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="*", default=["NflowsBase", "NflowsOut"], metavar="MODEL")
    options = parser.parse_args()
    seed_everything(0, verbose=False)
    data = HopperDataModule()
    for cls in PAPER_SAMPLES:
        scoring(cls, data)
    recipe = recipe_seconds(data, TIMED_STEPS)
    print(f"The paper's recipe: {recipe:.0f} s", flush=True)
    for name in options.runs:
        with tempfile.TemporaryDirectory() as folder:
            ours = timed(with_command, folder, "hopper", name)
        print(
            f"{name}: {ours:.0f} s, {recipe / ours:.0f}x faster, {peak_mib():.0f} MiB", flush=True
        )
