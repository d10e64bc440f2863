"""The report of `fit`, over all five folds, on the small real and laboratory tables."""

from functools import partial
from pathlib import Path

from common import run_grid, show
from table_sets import SETS, UCI, read_set, summary, table_options

from nf_uncertainty.lab.assessment import cross_validate
from nf_uncertainty.lab.fitting import fit_copy


def measure(model: str, case: str, seed: int, data: Path, max_steps: int | None) -> list[dict]:
    scored = cross_validate(
        read_set(data, case),
        lambda rows: fit_copy(model, *rows, seed, max_steps=max_steps or -1),
        seed=seed,
    )
    baseline = {f"baseline_{name}": value for name, value in summary(scored.baseline).items()}
    return [summary(scored.model) | baseline]


if __name__ == "__main__":
    cases = [name for name in SETS if name not in UCI]
    options, shared = table_options(__doc__, ["NflowsBase"], cases, "table_coverage.csv")
    rows = run_grid(partial(measure, **shared), options)
    for metric in "coverage", "nll", "step_nll", "baseline_nll", "crps", "baseline_crps":
        show(f"`{metric}`", rows, lambda row: row["case"], metric)
