"""Checkpoint files, and the way from older formats to the current one."""

from nf_uncertainty.checkpoints.entries import FORMAT, KEY, LAYOUT, header, packed, plain, unpacked
from nf_uncertainty.checkpoints.files import keep_last, read
from nf_uncertainty.checkpoints.migration import migrate, migrate_weights

__all__ = [
    "FORMAT",
    "KEY",
    "LAYOUT",
    "header",
    "keep_last",
    "migrate",
    "migrate_weights",
    "packed",
    "plain",
    "read",
    "unpacked",
]
