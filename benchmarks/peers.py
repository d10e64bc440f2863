"""Five members of equal size: our ensembles against zuko, nflows and lightning-uq-box.

Needs the `peers` extra. Every side takes fused AdamW steps outside Lightning, each member on its
own draw of the rows. The peer in each line is the faster one.
"""

import argparse
import math
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import plain_nflows
import torch
from common import MODELS, prepare, seconds
from torch import Tensor, nn

from nf_uncertainty.runtime.arrays import Rows

MEMBERS, SAMPLES = 5, 10
Operations = dict[str, Callable[[], object]]


def ours(name: str, x: Tensor, y: Tensor) -> Operations:
    # The peers get the same layers and optimizer as this recipe has.
    trained, model = (MODELS[name](recipe="plain").to(x.device) for _ in range(2))
    for each in trained, model:
        prepare(each, Rows(x, y))
    model.eval().fitted, optimizer = True, trained.configure_optimizers()

    def step() -> None:
        optimizer.zero_grad()
        trained.batch_loss(Rows(x, y)).backward()
        trained.configure_gradient_clipping(optimizer)
        optimizer.step()

    return {
        "step": step,
        "log_prob": lambda: model.log_prob(x, y),
        "sample": lambda: model.sample(x, SAMPLES),
        "predict": lambda: model.predict(x, ()),
    }


def stepper(
    members: nn.ModuleList, loss: Callable[..., Tensor], x: Tensor, y: Tensor
) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(members.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        for member in members:
            rows = torch.randint(len(x), (len(x),), device=x.device)
            loss(member, x[rows], y[rows]).backward()
        optimizer.step()

    return step


def flow_operations(
    flows: list[nn.Module],
    log_prob: Callable[..., Tensor],
    sample: Callable[..., Tensor],
    x: Tensor,
    y: Tensor,
) -> Operations:
    members = nn.ModuleList(flows).to(x.device)

    @torch.no_grad()
    def mixture() -> Tensor:
        return torch.stack([log_prob(flow, x, y) for flow in members]).logsumexp(0) - math.log(
            MEMBERS
        )

    return {
        "step": stepper(members, lambda *args: -log_prob(*args).mean(), x, y),
        "log_prob": mixture,
        "sample": torch.no_grad()(
            lambda: [sample(flow, x, SAMPLES // MEMBERS) for flow in members]
        ),
    }


def with_nflows(x: Tensor, y: Tensor, width: int) -> Operations:
    flows = [plain_nflows.member(x.shape[1], y.shape[1], width) for _ in range(MEMBERS)]
    return flow_operations(
        flows, lambda f, x, y: f.log_prob(y, x), lambda f, x, n: f.sample(n, x), x, y
    )


def with_zuko(x: Tensor, y: Tensor, width: int) -> Operations:
    import zuko

    inputs, outputs = x.shape[1], y.shape[1]
    spline = {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": [(8,), (8,), (7,)]}
    half = torch.arange(outputs) < outputs // 2

    def member() -> nn.Module:
        network = {"activation": nn.SiLU, "hidden_features": [width] * 3}
        steps = [zuko.flows.ElementWiseTransform(outputs, inputs, **network)]
        network["hidden_features"] = [32, 32]
        steps += [
            zuko.flows.GeneralCouplingTransform(outputs, inputs, mask, **spline, **network)
            for mask in ([half] if outputs == 1 else [half, ~half])
        ]
        normal = zuko.distributions.DiagNormal, torch.zeros(outputs), torch.ones(outputs)
        return zuko.flows.Flow(steps, zuko.flows.UnconditionalDistribution(*normal, buffer=True))

    flows = [member() for _ in range(MEMBERS)]
    return flow_operations(
        flows, lambda f, x, y: f(x).log_prob(y), lambda f, x, n: f(x).sample((n,)), x, y
    )


def with_uq_box(x: Tensor, y: Tensor, width: int, folder: Path) -> Operations:
    from lightning_uq_box.uq_methods import DeepEnsembleRegression, MVERegression

    members = nn.ModuleList(
        MVERegression(plain_nflows.mlp(x.shape[1], *[width] * 3, 2), burnin_epochs=0)
        for _ in range(MEMBERS)
    ).to(x.device)
    listed = [
        {"base_model": each, "ckpt_path": folder / f"{i}.ckpt"} for i, each in enumerate(members)
    ]
    for entry in listed:
        torch.save({"state_dict": entry["base_model"].state_dict()}, entry["ckpt_path"])
    ensemble = DeepEnsembleRegression(listed)
    return {
        "step": stepper(
            members, lambda each, x, y: each.training_step({"input": x, "target": y}, 0), x, y
        ),
        "predict": lambda: ensemble.predict_step(x),
    }


def compare(names: list[str], peers: dict[str, Operations], x: Tensor, y: Tensor) -> None:
    mine = {name: ours(name, x, y) for name in names}
    for operation in next(iter(peers.values())):
        times = {peer: seconds(operations[operation]) for peer, operations in peers.items()}
        peer = min(times, key=times.get)
        cells = []
        for name in names:
            own = seconds(mine[name][operation])
            cells.append(f"{name} {own * 1e3:.2f} ms, {times[peer] / own:.1f}x")
        size = f"{x.shape[1]} → {y.shape[1]} | {len(x)}"
        print(
            f"| {size} | {operation} | {peer} {times[peer] * 1e3:.2f} ms | {' | '.join(cells)} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--kinds", nargs="+", choices=["flows", "gaussians"], default=["flows", "gaussians"]
    )
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 100_000])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "You are trying to `self.log")
    torch.manual_seed(0)
    for kind in options.kinds:
        # lightning-uq-box's Gaussian members have one output.
        for inputs, outputs, width in (1, 1, 32), (8, 4 if kind == "flows" else 1, 128):
            for rows in options.rows:
                x, y = (
                    torch.randn(rows, size, device=options.device) for size in (inputs, outputs)
                )
                with tempfile.TemporaryDirectory() as folder:
                    if kind == "flows":
                        peers = {"zuko": with_zuko(x, y, width), "nflows": with_nflows(x, y, width)}
                        compare(["NflowsBase", "NflowsOut"], peers, x, y)
                    else:
                        peers = {"uq-box": with_uq_box(x, y, width, Path(folder))}
                        compare(["PNE", "DeepEnsemble"], peers, x, y)
