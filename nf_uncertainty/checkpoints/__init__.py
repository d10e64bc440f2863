"""Checkpoint files, and the way from older formats to the current one."""

from nf_uncertainty.checkpoints.files import FORMAT, KEY, header, keep_last, read

__all__ = ["FORMAT", "KEY", "header", "keep_last", "read"]
