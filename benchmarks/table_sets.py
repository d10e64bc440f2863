"""What the benchmarks on tables share: the data sets, their options and their scores."""

import argparse
import sys
from pathlib import Path

from common import grid_options

from nf_uncertainty.lab.scores import Scores
from nf_uncertainty.tables import Dataset, read_table

UCI = [
    "concrete",
    "energy",
    "kin8nm",
    "naval",
    "power-plant",
    "protein",
    "wine-quality-red",
    "yacht",
]
SETS = {name: ("uci", ["y"]) for name in UCI} | {
    "geyser": ("real", ["duration"]),
    "mcycle": ("real", ["accel"]),
    "penguins": ("real", ["body_mass_g"]),
    "speedflow_lane2": ("real", ["speed"]),
    "speedflow_lane3": ("real", ["speed"]),
    "energy_two_targets": ("real", ["Y1", "Y2"]),
    "crossed_barrel": ("lab", ["toughness"]),
    "agnp": ("lab", ["loss"]),
}
SHARED_OPTIONS = """
Give --data FOLDER, which holds uci/NAME.csv with uci/NAME.splits.json, real/NAME.csv and
lab/NAME.csv. --max_steps N cuts every fit short, to try the script.
"""


def table_options(
    doc: str, models: list[str], cases: list[str], name: str
) -> tuple[argparse.Namespace, dict]:
    """The grid's options, and the keywords `data` and `max_steps` of a measurement."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=not {"-h", "--help"} & set(sys.argv))
    parser.add_argument("--max_steps", type=int)
    own, sys.argv[1:] = parser.parse_known_args()
    if own.max_steps and not any(arg.startswith("--results") for arg in sys.argv):
        parser.error("--max_steps needs a --results file of its own")
    return grid_options(doc + SHARED_OPTIONS, models, cases, name), vars(own)


def read_set(data: Path, name: str) -> Dataset:
    folder, targets = SETS[name]
    return Dataset(read_table(data / folder / f"{name}.csv", targets), targets)


def summary(scores: Scores) -> dict[str, float]:
    """Each metric, as the mean over the targets."""
    return {name: float(value.mean()) for name, value in scores.summary().items()}
