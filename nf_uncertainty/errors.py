"""Errors that the user can mend. The command line prints them without a traceback."""

from numbers import Integral


class InputError(ValueError):
    """Data, a setting or a file cannot be used; the message says why."""


class NotFittedError(InputError, RuntimeError):
    """A model was asked to predict before it was trained or loaded."""


class LabelError(InputError):
    """Some rows of a batch got no usable label. The others were added."""


class DivergedError(InputError):
    """Training met NaN. Its argument says where."""

    def __str__(self) -> str:
        return f"training diverged: {self.args[0]}. Try a lower lr; the last checkpoint is unharmed"


def require_at_least(minimum: float, **settings: float | None) -> None:
    """Refuse any of the named settings that is below `minimum`. `None` passes."""
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, got {value}")


def require_count(minimum: int, **settings: int | None) -> None:
    """As `require_at_least`, for whole numbers."""
    for name, value in settings.items():
        if value is not None and not isinstance(value, Integral):
            raise InputError(f"{name} must be a whole number, got {value!r}")
    require_at_least(minimum, **settings)


def require_one_of(choices: tuple[str, ...], **settings: str) -> None:
    """Refuse any of the named settings that is not among `choices`."""
    for name, value in settings.items():
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
