"""Peak memory of one pass over a stream of 8 inputs, by its number of rows."""

import multiprocessing
import resource
from collections.abc import Iterator

import torch
from common import fit
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from nf_uncertainty import PNE

BATCH = 4000


class Simulator(IterableDataset):
    def __init__(self, rows: int) -> None:
        self.rows, self.given = rows, 0

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(self.rows // BATCH):
            x, self.given = torch.randn(BATCH, 8), self.given + BATCH
            yield x, x[:, 0].sin() + 0.2 * torch.randn(BATCH)


def measure(rows: int) -> None:
    torch.manual_seed(0)
    stream, model = Simulator(rows), PNE()
    # One cycle without end, so that the fit does not stop before the stream does.
    model.fit_steps = rows
    fit(model, DataLoader(stream, batch_size=None), max_epochs=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{stream.given:,} rows read: {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    for rows in 10**6, 10**7:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=[rows])
        process.start()
        process.join()
