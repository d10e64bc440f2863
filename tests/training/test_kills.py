"""Runs that are killed, and then resumed."""

import json
import random
import signal
from pathlib import Path

import pytest

KILLS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT


@pytest.mark.parametrize(("job", "files"), [("active", ["acquired.csv"]), ("fit", [])])
def test_a_run_resumes_from_any_moment(launch, tmp_path, monkeypatch, job, files):
    def run(moment=None, kill=None):
        (process := launch("mortal", job=job, moment=moment, kill=kill)).join(120)
        return process.exitcode

    def result():
        paid = Path("paid").read_text().splitlines() if job == "active" else []
        return *json.loads(Path("result.json").read_text()), paid

    assert run() == 0
    calls, whole, labels = result()
    assert len(labels) == (20 if job == "active" else 0)
    moments = random.Random(0).sample(range(1, calls), 3)
    cases = [(moment, KILLS[number % 3]) for number, moment in enumerate(moments)]
    # SIGTERM lets a write finish.
    cases += [("last.ckpt", signal.SIGKILL), ("last.ckpt", signal.SIGINT)]
    cases += [(name, signal.SIGKILL) for name in files] + [(calls, signal.SIGTERM)]
    for number, case in enumerate(cases):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        # Lightning answers Ctrl-C with 1.
        statuses = (1,) if case[1] == signal.SIGINT else (-case[1], 128 + case[1])
        assert run(*case) in statuses, case
        assert run() == 0, case
        _, resumed, paid = result()
        assert resumed == whole, case
        if not Path("killed while buying").exists():
            assert paid == labels, case
