"""Whether `torch.compile` would shorten a whole run: its start-up against its gain in each step.

The compiler's cache starts empty, and it needs a C++ compiler.
"""

import os
import tempfile
import time

import torch
from common import fit, seconds
from sizes import draw

from nf_uncertainty import NflowsBase
from nf_uncertainty.datamodules import ArrayDataModule

if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = draw(128, 1, 1)
    model = fit(NflowsBase(), ArrayDataModule(*rows), max_steps=10).train()
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        compiled, start = torch.compile(model.batch_loss), time.perf_counter()
        compiled(rows).backward()
        start_up = time.perf_counter() - start
        eager = seconds(lambda: model.batch_loss(rows).backward())
        fast = seconds(lambda: compiled(rows).backward())
    print(f"Loss and gradient: {eager * 1e3:.2f} ms eager, {fast * 1e3:.2f} ms compiled")
    print(f"Compiling: {start_up:.0f} s; 10,500 steps save {10_500 * (eager - fast):.1f} s")
