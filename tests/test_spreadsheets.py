"""What a table means stays the same from file to file, and from a fit to its use."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from nf_uncertainty.lab import TableModel
from nf_uncertainty.tables import Dataset, read_table

RELEASED = Path(__file__).parent / "checkpoints/table"
CHECKPOINT = RELEASED / "NflowsBase.ckpt"
HEADER = "day,solvent,dose,share,ratio"


def write(path, *lines, encoding="utf-8"):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding=encoding)


def dataset(*lines, **settings):
    write("t.csv", *lines)
    return Dataset(read_table("t.csv", ["y"]), "y", **settings)


@pytest.fixture(scope="module")
def released():
    return TableModel.load(CHECKPOINT)


def test_a_released_table_checkpoint_predicts_as_it_did(released):
    """Never make these files again: a change that breaks them needs a migration."""
    expected = torch.load(RELEASED / "expected.pt", weights_only=True)
    assert_close(released.predict(RELEASED / "new.csv"), expected, atol=1e-3, rtol=1e-3)
