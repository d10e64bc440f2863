"""The course of a fit: its rows, when to stop, and the optimizers."""
