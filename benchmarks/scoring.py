"""Scoring 1000 candidates: our estimator against the paper's on plain nflows flows of our size.

Errors are those of both estimators on one trained model, against a dense grid over y.
"""

import argparse

import plain_nflows
import torch
from common import fit, seconds
from lightning import seed_everything

from nf_uncertainty import NflowsBase, NflowsOut
from nf_uncertainty.datamodules import BimodalDataModule

PAPER_SAMPLES = {NflowsBase: 1000, NflowsOut: 5000}


@torch.no_grad()
def by_grid(model: NflowsBase | NflowsOut, x: torch.Tensor) -> torch.Tensor:
    """Total less aleatoric entropy by the trapezoid rule, on a grid that widens with distance."""
    y = 10 + 20 * torch.linspace(-6, 6, 12001, device=model.device).sinh()
    scores = []
    for row in x.split(1):
        mixture = model(row)
        members = mixture.members.log_prob(y.view(-1, 1, 1, 1))
        log_probs = torch.cat([mixture.log_prob(y.view(-1, 1, 1)), members[..., 0]], 1)
        entropies = torch.trapezoid(torch.special.entr(log_probs.double().exp()), y.double(), dim=0)
        within = (mixture.members.scale / mixture.members.noise).log().mean()
        scores.append(entropies[0] - entropies[1:].mean() + within)
    return torch.stack(scores)


def compare(cls: type[NflowsBase] | type[NflowsOut], device: str) -> None:
    seed_everything(0, verbose=False)
    data, samples = BimodalDataModule(n_train=350), PAPER_SAMPLES[cls]
    model = fit(cls(), data).to(device)
    x = data.splits.pool[:1000].to(device)
    flows = [plain_nflows.member(1, 1, 32).to(device) for _ in range(plain_nflows.MEMBERS)]
    members = [flow._distribution for flow in flows] if cls is NflowsBase else flows
    ours = seconds(lambda: model.epistemic(x), 2)
    paper = seconds(lambda: plain_nflows.paper_epistemic(members, x, samples), 2)
    print(f"{cls.__name__}: {ours * 1e3:.1f} ms against {paper:.2f} s, {paper / ours:.0f}x faster")
    exact = by_grid(model, x)
    for name, model.samples in ("ours", None), (f"the paper's, {samples} draws", samples):
        errors = (model.epistemic(x) - exact).abs()
        print(f"  error of {name}: mean {errors.mean():.5f}, largest {errors.max():.5f} nats")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    if device != "cpu":
        plain_nflows.CHUNK = 5_000_000
    for cls in PAPER_SAMPLES:
        compare(cls, device)
