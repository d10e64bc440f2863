"""`compare`: the paper's Figures 2 and 3."""

from pathlib import Path

from lightning import seed_everything

from nf_uncertainty import plots
from nf_uncertainty.cli.options import OVERWRITE, PlainParser
from nf_uncertainty.datamodules import BimodalDataModule, HeteroDataModule
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.training.quiet import own_trainer

TASKS = {"hetero": HeteroDataModule, "bimodal": BimodalDataModule}
MODELS = "GP", "PNE", "MCDropout", "Nflows", "NflowsOut", "NflowsBase"


def run(args: list[str]) -> None:
    parser = PlainParser(
        prog="nf-uncertainty compare",
        description="Fit the paper's six models, and draw their samples and epistemic curves.",
    )
    parser.add_argument("--task", choices=list(TASKS), help="Default: both.")
    parser.add_argument("--n_train", type=int, default=500, help="Training rows.")
    parser.add_argument("--max_steps", type=int, default=-1, help="Limit on each model's steps.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=str, default=".", help="Where to write compare_TASK.png.")
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE)
    options = parser.parse_args(args[1:])
    for task in [options.task] if options.task else TASKS:
        seed_everything(options.seed, verbose=False)
        data = TASKS[task](n_train=options.n_train)
        models = {name: BUILT_IN[name]() for name in MODELS}
        for name, model in models.items():
            print(f"Fitting {name} on {task}", flush=True)
            with own_trainer(max_steps=options.max_steps) as trainer:
                trainer.fit(model, data)
        file = Output(Path(options.folder) / f"compare_{task}.png", options.overwrite)
        figure = plots.comparison(models, data.labelled, data.true_distribution, data.test_range)
        with file.draft() as draft:
            figure.savefig(draft, format="png")
        print(*file.notes, f"Wrote {file.path}", sep="\n")
