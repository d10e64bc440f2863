"""From a spreadsheet or a DataFrame to arrays and back. Nothing here imports torch.

Messages put an option's name in backticks, and each command spells it as its own flag.
"""

from nf_uncertainty.tables.dataset import Dataset
from nf_uncertainty.tables.encoding import Encoding
from nf_uncertainty.tables.reading import Source, read_blocks, read_table
from nf_uncertainty.tables.table import Reading, Table
from nf_uncertainty.tables.writing import write_table

__all__ = [
    "Dataset",
    "Encoding",
    "Reading",
    "Source",
    "Table",
    "read_blocks",
    "read_table",
    "write_table",
]
