"""The sizes past which a model is refused before any work. docs/limits.md lists them."""

from nf_uncertainty.errors import InputError

LIMITS = {"inputs": 10_000, "outputs": 512, "members": 500}


def require_within(**sizes: int) -> None:
    for name, size in sizes.items():
        if size > LIMITS[name]:
            raise InputError(f"a model takes at most {LIMITS[name]:,} {name}, got {size:,}")
