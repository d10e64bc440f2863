"""The same calls on the CPU and on CUDA, in milliseconds, for 8 inputs and 4 outputs.

`step` is a loss, its gradient and the optimizer's update. `sample` draws 10 for each row. The rows
are on the model's device already.
"""

import platform
from copy import deepcopy

import torch
from common import fit, seconds
from sizes import call, draw

from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models import BUILT_IN, UncertaintyModel
from nf_uncertainty.runtime.arrays import Rows

MODELS = "NflowsBase", "NflowsOut", "PNE"
CASES = [
    ("step", 128),
    ("step", 16_384),
    ("log_prob", 100),
    ("log_prob", 100_000),
    ("sample", 100_000),
    ("epistemic", 1000),
]


def milliseconds(model: UncertaintyModel, method: str, rows: Rows) -> float:
    work = call(model, method, rows.to(model.device))
    optimizer = model.configure_optimizers()

    def step() -> None:
        optimizer.zero_grad()
        work()
        optimizer.step()

    # A first call on CUDA loads kernels, and may take so long that `seconds` times no other.
    work()
    return 1000 * seconds(step if method == "step" else work, 0.5)


if __name__ == "__main__":
    torch.manual_seed(0)
    devices = ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    card = torch.cuda.get_device_name() if "cuda" in devices else "No GPU"
    print(f"{card}, {torch.get_num_threads()} CPU threads, ", end="")
    print(f"Python {platform.python_version()}, torch {torch.__version__}\n")
    data = ArrayDataModule(*draw(300, 8, 4))
    models = [fit(BUILT_IN[name](), data, max_steps=10) for name in MODELS]
    names = [f"`{name}`, {device.upper()}" for name in MODELS for device in devices]
    print("| Operation | Rows |", " | ".join(names), "|\n|" + " --- |" * (2 + len(names)))
    for method, count in CASES:
        rows = draw(count, 8, 4)
        copies = (deepcopy(model).to(device) for model in models for device in devices)
        cells = (f"{milliseconds(copy, method, rows):.1f}" for copy in copies)
        print(f"| {method} | {count:,} |", " | ".join(cells), "|", flush=True)
