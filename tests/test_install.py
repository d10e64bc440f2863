"""What a wheel holds, and what a command imports."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAPPED = "callbacks", "configs", "datamodules"


def imported_by(*commands):
    """The packages that a new process has imported after these commands, and what it printed."""
    code = (
        "import contextlib, pathlib, sys; from nf_uncertainty.cli import main\n"
        "for command in sys.argv[1:]:\n"
        "    with contextlib.suppress(SystemExit): main(command.split())\n"
        "pathlib.Path('modules').write_text(' '.join(sys.modules))"
    )
    arguments = [sys.executable, "-c", code, *commands]
    printed = subprocess.check_output(arguments, stderr=subprocess.STDOUT, text=True)
    return set(Path("modules").read_text().split()), printed


def test_the_wheel_holds_the_whole_package_and_nothing_else():
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "lightning_logs")
    source = Path(shutil.copytree(ROOT, "source", symlinks=True, ignore=litter))
    expected = {
        Path(
            "nf_uncertainty",
            path.relative_to(source / "nf_uncertainty" if top == "nf_uncertainty" else source),
        ).as_posix()
        for top in ("nf_uncertainty", *MAPPED)
        for path in (source / top).rglob("*")
        if path.is_file() and path.resolve() == path.absolute()
    }
    # By way of the source archive, so that this must be whole too.
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", source], check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == expected
    data = "py.typed", "configs/paper/pne.yaml", "datamodules/actors/Hopper-v5.pt"
    assert {f"nf_uncertainty/{name}" for name in data} <= held


def test_help_and_typing_errors_do_not_wait_for_torch():
    modules, printed = imported_by(
        "--help", "sugest", "suggest --help", "predict --help", "suggest --m"
    )
    for part in "COMMAND", "unknown command", "--candidates", "--samples", "ambiguous option":
        assert part in printed
    assert not modules & {"torch", "lightning"}


def test_the_1d_tasks_need_no_simulator():
    short = "--data.pool_size 20 --data.test_size 5 --trainer.accelerator cpu"
    active = "--active.rounds 1 --active.first_steps 1 --active.steps 1 --active.figures false"
    modules, printed = imported_by(
        f"fit --config hetero {short} {active}",
        f"fit --config bimodal {short} {active}",
        f"fit --config cubic {short} --trainer.max_steps 1",
    )
    assert printed.count("Run folder") == 3
    assert not modules & {"mujoco", "gymnasium"}
