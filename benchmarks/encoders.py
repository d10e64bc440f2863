"""A flow on a user's encoder, against that encoder with one Gaussian head and early stopping.

`spots` and `waves` served to choose the recipe, on seeds from 100. `tokens` was set aside.
"""

import argparse
import copy
import time

import torch
from lightning import seed_everything
from torch import Tensor, nn
from torch.distributions import Normal

from nf_uncertainty import NflowsBase
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.metrics.scores import covered

TEST_ROWS, PATIENCE = 2000, 10


class Recurrent(nn.Module):
    def __init__(self, first: nn.Module, width: int) -> None:
        super().__init__()
        self.first, self.gru = first, nn.GRU(width, 16, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.first(x))[1][0]


def spots(rows: int) -> tuple[nn.Module, Tensor, Tensor]:
    """Where a spot lies in an image."""
    place, grid = torch.empty(2, rows, 1, 1).uniform_(1, 6), torch.arange(8.0)
    images = (-((grid[:, None] - place[0]) ** 2 + (grid - place[1]) ** 2) / 2).exp()
    layers = nn.Conv2d(1, 4, 3), nn.SiLU(), nn.Flatten(), nn.Linear(144, 16)
    return nn.Sequential(*layers), images[:, None], place[1].ravel() + 0.2 * torch.randn(rows)


def waves(rows: int) -> tuple[nn.Module, Tensor, Tensor]:
    """The next value of a noisy wave, which may jump."""
    speed, phase = torch.rand(2, rows, 1)
    x = torch.sin((0.3 + speed) * torch.arange(9.0) + 7 * phase) + 0.05 * torch.randn(rows, 9)
    return Recurrent(nn.Identity(), 1), x[:, :-1, None], x[:, -1] + (torch.rand(rows) < 0.3)


def tokens(rows: int) -> tuple[nn.Module, Tensor, Tensor]:
    """A sum over a word's letters, with more noise where it begins with one of the first."""
    x, worth = torch.randint(12, (rows, 6)), torch.randn(12)
    y = worth[x].sum(1) + (0.2 + 0.6 * (x[:, 0] < 4)) * torch.randn(rows)
    return Recurrent(nn.Embedding(12, 4), 4), x, y


def baseline(encoder: nn.Module, x: Tensor, y: Tensor, new: Tensor) -> Normal:
    head = nn.Linear(16, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2)
    network, held = nn.Sequential(copy.deepcopy(encoder), *head), round(0.15 * len(x))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)

    def at(rows: Tensor, network: nn.Module = network) -> Normal:
        mean, spread = network(rows).unbind(1)
        return Normal(y.mean() + y.std() * mean, y.std() * (nn.functional.softplus(spread) + 1e-3))

    losses, best = [], network
    while len(losses) < PATIENCE or min(losses[-PATIENCE:]) == min(losses):
        for rows in torch.randint(held, len(x), (25, 128)):
            optimizer.zero_grad()
            (-at(x[rows]).log_prob(y[rows]).mean()).backward()
            optimizer.step()
        losses.append(-float(at(x[:held]).log_prob(y[:held]).mean().detach()))
        best = copy.deepcopy(network) if losses[-1] == min(losses) else best
    with torch.no_grad():
        return at(new, best)


def measure(task: str, rows: int, seed: int) -> list[float]:
    seed_everything(seed, verbose=False)
    encoder, x, y = TASKS[task](rows + TEST_ROWS)
    new, true, start = x[rows:], y[rows:], time.process_time()
    model = fit_copy(NflowsBase(encoder=encoder), x[:rows], y[:rows], seed)
    seconds, (low, high) = time.process_time() - start, model.predict(new).quantiles[..., 0]
    ours = -model.log_prob(new, true).mean(), covered(true, low, high).float().mean()
    plain = baseline(encoder, x[:rows], y[:rows], new)
    theirs = -plain.log_prob(true).mean(), ((plain.cdf(true) - 0.5).abs() < 0.45).float().mean()
    return [*map(float, (*ours, *theirs)), seconds]


TASKS = {"spots": spots, "waves": waves, "tokens": tokens}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("task, rows: NLL, 90% coverage, the same for the baseline, our CPU seconds")
    for task in options.tasks:
        for rows in 100, 1000:
            means = torch.tensor([measure(task, rows, seed) for seed in options.seeds]).mean(0)
            print(f"{task}, {rows}:", *(f"{value:.2f}" for value in means), flush=True)
