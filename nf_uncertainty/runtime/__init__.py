"""What every part stands on: checked arrays, limits, seeds, precision, threads, safe writes."""
