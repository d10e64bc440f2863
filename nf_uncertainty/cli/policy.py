"""`policy`: train a soft actor-critic for an environment."""

import math
from pathlib import Path

from nf_uncertainty.cli.options import PlainParser
from nf_uncertainty.datamodules.policies import train_policy
from nf_uncertainty.errors import InputError, require_count


def run(args: list[str]) -> None:
    parser = PlainParser(
        prog="nf-uncertainty policy", description="Train SAC, and keep its best actor."
    )
    parser.add_argument("env_id", type=str, help="A Gymnasium environment, such as Hopper-v5.")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--goal", type=float, default=math.inf, help="Stop above this return.")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--output", type=str, help="Default: ENV_ID.pt")
    options = parser.parse_args(args[1:])
    require_count(1, steps=options.steps)
    require_count(0, seed=options.seed)
    path = Path(options.output or f"{options.env_id}.pt")
    if path.exists():
        raise InputError(f"{path} exists: move it, or give another --output")
    for steps, score in train_policy(
        options.env_id, path, options.steps, options.goal, options.seed
    ):
        print(f"{steps} steps: mean return {score:.0f}", flush=True)
    print(f"Wrote {path}")
