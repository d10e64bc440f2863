"""What a scientist does with a table: judge a fit, predict new rows, choose the next ones."""

from nf_uncertainty.lab.prediction import TableModel
from nf_uncertainty.lab.suggestion import suggest

__all__ = ["TableModel", "suggest"]
