"""Our models and our own fits inside someone else's program: clusters, pickles, threads, Ctrl-C."""

import logging
import os
import pickle
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from joblib import Parallel, delayed
from nflows.transforms import MaskedAffineAutoregressiveTransform
from torch.testing import assert_close

from nf_uncertainty import PNE, DeepEnsemble, NflowsBase, NflowsOut
from nf_uncertainty.acquisition import choose
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import benchmark_fit, main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.dynamics import LearnedEnv, rollout
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.models.recipes import RECIPES
from nf_uncertainty.networks.mlp import ACTIVATIONS
from nf_uncertainty.runtime.threads import settle, side_by_side
from nf_uncertainty.sklearn import UncertaintyRegressor

X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.sin(X[:, :2])
CLUSTERS = {
    "slurm": "SLURM_NTASKS=4 SLURM_JOB_NAME=job SLURM_PROCID=2 SLURM_LOCALID=2 SLURM_NODEID=0",
    "torchrun": "TORCHELASTIC_RUN_ID=1 WORLD_SIZE=4 RANK=2 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4",
    "lsf": "LSB_JOBID=1 LSB_DJOB_RANKFILE=absent JSM_NAMESPACE_LOCAL_RANK=2 JSM_NAMESPACE_SIZE=4",
}


def regress(seed=0, model="PNE", steps=5):
    return UncertaintyRegressor(model, steps, random_state=seed).fit(X, Y[:, 0]).predict(X)


def join(cluster, monkeypatch):
    for setting in CLUSTERS[cluster].split():
        monkeypatch.setenv(*setting.split("="))
    # Another fit of the same job was requeued, and left its checkpoint.
    Path("hpc_ckpt_1.ckpt").write_text("not ours")


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_clusters_variables_change_no_fit_of_ours(cluster, monkeypatch):
    settings = "active.rounds=0 active.first_steps=3 data.test_size=10 data.pool_size=10"
    run = "bimodal", "PNE", "default", 0, settings
    expected = regress().tolist(), benchmark_fit.measure(*run)
    join(cluster, monkeypatch)
    before = dict(os.environ)
    assert (regress().tolist(), benchmark_fit.measure(*run)) == expected
    assert dict(os.environ) == before


def test_commands_run_within_a_slurm_job(monkeypatch):
    join("slurm", monkeypatch)
    main(["compare", "--task=hetero", "--n_train=20", "--max_steps=2"])
    assert Path("compare_hetero.png").is_file()
    np.savetxt("runs.csv", np.c_[X, Y[:, 0]], delimiter=",", header="a,b,c,yield", comments="")
    np.savetxt("new.csv", -X, delimiter=",", header="a,b,c", comments="")
    options = "--maximize=yield --candidates=new.csv --max_steps=2 --output=next.csv"
    main(["suggest", "runs.csv", *options.split()])
    assert Path("next.csv").is_file()


OPTIONS = [
    *((name, {"recipe": recipe}) for name in BUILT_IN for recipe in RECIPES),
    *((name, {"activation": each}) for name in BUILT_IN if name != "GP" for each in ACTIVATIONS),
    ("DeepEnsemble", {"deterministic": True, "dropout": 0.1}),
    ("NflowsOut", {"spline": "cubic", "layers": 2, "independent": True, "samples": 10}),
    ("NflowsBase", {"space": "output", "hidden": [8], "widening": 0}),
    ("NflowsBase", {"transform": MaskedAffineAutoregressiveTransform(2, 8, 3)}),
]


def copies(value):
    return deepcopy(value), pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_models_pickle_and_copy_before_and_after_a_fit(trainer, name, options):
    model, found = BUILT_IN[name](**options), []
    for each in *copies(model), model:
        torch.manual_seed(0)
        fitter = trainer(max_steps=2, barebones=True)
        fitter.fit(each, data := ArrayDataModule(X, Y, test=0.1))
        found.append(each.log_prob(X, Y))
    trainer(logger=False).test(model, data, verbose=False)
    # With gradients, in case it keeps anything of the call.
    model(X)
    for values in *found[:2], *(each.log_prob(X, Y) for each in copies(model)):
        assert_close(values, found[2], atol=0, rtol=0)


def test_a_learned_environment_pickles():
    env = LearnedEnv(fit_copy("PNE", X, Y, max_steps=2), Box(-1, 1, (1,)), np.add, Y)
    assert (
        pickle.loads(pickle.dumps(env)).reset(seed=0)[0].tolist() == env.reset(seed=0)[0].tolist()
    )


def global_state():
    logs = logging.root.manager.loggerDict
    levels = {name: log.level for name, log in logs.items() if getattr(log, "level", 0)}
    return torch.get_rng_state().tolist(), list(warnings.filters), levels


def test_fits_in_threads_give_what_they_give_alone_and_leave_no_trace():
    models = ["PNE", "NflowsBase", "MCDropout", "GP"]
    alone = [regress(seed, model, 20) for seed, model in enumerate(models)]
    jobs = (delayed(regress)(seed, model, 20) for seed, model in enumerate(models))
    before = global_state()
    assert_close(Parallel(4, prefer="threads")(jobs), alone, atol=0, rtol=0)
    assert global_state() == before


@pytest.mark.parametrize("cls", [NflowsBase, NflowsOut])
def test_threads_that_sample_or_predict_do_not_disturb_a_fit(cls):
    model, x, over = fit_copy(cls(), X, Y, max_steps=2), torch.tensor(X), threading.Event()
    expected = regress(steps=40)

    def repeat(use):
        while not over.wait(0.001):
            use()

    uses = [
        lambda: model.sample(x, 2),
        lambda: model(x).members.sample(),
        lambda: model.predict(x[:1], ()),
        lambda: choose(model, x, 1, "random"),
        lambda: rollout(model, x[0, :2], x[:2, :1], uncertainty=False),
    ]
    with ThreadPoolExecutor(len(uses)) as pool:
        running = [pool.submit(repeat, use) for use in uses]
        try:
            found = regress(steps=40)
        finally:
            over.set()
    assert [job.result() for job in running] == [None] * len(uses)
    assert_close(found, expected, atol=0, rtol=0)


def test_a_thread_that_starts_during_a_prediction_gets_all_of_torchs_threads():
    def new_threads_count(_):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(settle).result()

    torch.set_num_threads(2)
    try:
        assert side_by_side(new_threads_count, range(8)) == [2] * 8
    finally:
        torch.set_num_threads(1)


def test_an_oracle_may_wait_for_threads_that_sample(fit):
    simulator = fit_copy(DeepEnsemble(), X, Y, max_steps=2)
    with ThreadPoolExecutor(1) as pool:

        def oracle(x):
            return pool.submit(simulator.sample, x).result(timeout=10)[0]

        active = ActiveLearning(1, 10, 2, first_steps=2, steps=2, figures=False)
        fit(PNE(), ArrayDataModule(X, Y, oracle=oracle), active)
    assert active.history[-1]["n_train"] == 42


@pytest.mark.parametrize("hook", ["build", "batch_loss"])
def test_ctrl_c_raises_keyboard_interrupt_and_works_again(hook):
    def handler(*_):
        raise KeyboardInterrupt

    interrupted = type("Interrupted", (PNE,), {hook: lambda *_: signal.raise_signal(signal.SIGINT)})
    regress()
    usual, before = signal.signal(signal.SIGINT, handler), global_state()
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)) as caught:
            regress(model=interrupted())
        assert (caught.type, signal.getsignal(signal.SIGINT)) == (KeyboardInterrupt, handler)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert global_state() == before
