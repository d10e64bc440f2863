"""Writes runs.csv, the made-up lab notebook that docs/tables.md works through."""

import csv

import numpy as np

rng = np.random.default_rng(0)
BEST_TEMPERATURE = {"water": 60, "ethanol": 75, "toluene": 100}


def measure(temperature: float, hours: float, solvent: str) -> float:
    """A yield in percent. It peaks at a temperature that depends on the solvent."""
    peak = np.exp(-(((temperature - BEST_TEMPERATURE[solvent]) / 30) ** 2))
    expected = (95 if solvent == "ethanol" else 70) * peak * (1 - np.exp(-hours / 3))
    return round(expected * (1 + 0.05 * rng.normal()), 1)


with open("runs.csv", "x", newline="", encoding="utf-8") as file:
    writer = csv.writer(file)
    writer.writerow(["run", "temperature", "hours", "solvent", "yield", "notes"])
    for run in range(1, 301):
        setting = rng.integers(4, 25) * 5, rng.integers(1, 17) / 2, rng.choice([*BEST_TEMPERATURE])
        # The first 80 are measured. The others are ideas, with an empty yield.
        result = measure(*setting) if run <= 80 else ""
        writer.writerow([f"R{run:03}", *setting, result, "new flask" if run % 37 == 0 else ""])
print("Wrote runs.csv")
