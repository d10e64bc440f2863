"""Grids of runs: where they are run, the file that holds their results, and its tables."""
