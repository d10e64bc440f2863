"""`fit`, `validate`, `test` and `predict`, on `LightningCLI`."""

import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from nf_uncertainty import checkpoints, configs
from nf_uncertainty.callbacks import ActiveLearning, Figures
from nf_uncertainty.cli import output, table_fit
from nf_uncertainty.cli.options import OVERWRITE, as_flags, check_repeats
from nf_uncertainty.cli.parser import Parser, cause
from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.models import load
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.files import Output, atomic, remove_drafts
from nf_uncertainty.tables.writing import check_output
from nf_uncertainty.training import guard
from nf_uncertainty.training.quiet import quiet_lightning

EXPECTED_WARNINGS = (
    "LightningCLI's args parameter|Be aware that when using `ckpt_path`|The dirpath has changed"
    "|Checkpoint directory .* exists"
)


def run(args: list[str]) -> None:
    check_repeats(args)
    quiet_lightning()
    warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
    try:
        CLI(
            LightningModule,
            LightningDataModule,
            save_config_callback=SaveConfig if args[0] == "fit" else None,
            trainer_defaults={"devices": 1, "enable_model_summary": False},
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": "nf-uncertainty"},
            subclass_mode_model=True,
            subclass_mode_data=True,
            # As the option's default, its own defaults would pass on to any other model.
            args=[args[0], "--model=nf_uncertainty.NflowsBase", *_with_config_paths(args[1:])],
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
    except InputError as error:
        raise InputError(as_flags(str(error), "data.")) from error
    except MisconfigurationException as error:
        raise InputError(str(error)) from error


class SaveConfig(SaveConfigCallback):
    """Writes `config.yaml`, which repeats the run, or with `--ckpt_path` resumes it."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Too early: a refused run should leave nothing, and a refused resume change nothing."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer, replace=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer, replace=False)

    def _write(self, trainer: Trainer, replace: bool) -> None:
        if self.already_saved:
            return
        # On every rank, since they all take part in `log_dir`.
        self.already_saved, path = True, Path(trainer.log_dir or ".") / "config.yaml"
        if trainer.loggers and trainer.is_global_zero and (replace or not path.exists()):
            config = self.config.clone()
            config["ckpt_path"] = None
            with atomic(path) as draft:
                draft.write_text(self.parser.dump(config, skip_unset=False), encoding="utf-8")


class CLI(LightningCLI):
    def __init__(self, *classes: Any, **settings: Any) -> None:
        self.command = settings["args"][0]
        super().__init__(*classes, **settings)

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that was given: each takes a tenth of a second to set up."""
        return {self.command: super().subcommands()[self.command]}

    @property
    def options(self) -> Any:
        return self.config[str(self.subcommand)]

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults(
            {f"trainer.{key}": value for key, value in self.trainer_defaults.items()}
        )
        parser.add_subclass_arguments(LightningModule, "model", fail_untyped=False)
        parser.add_lightning_class_args(
            LightningDataModule, "data", subclass_mode=True, required=False
        )
        about = "Active learning, such as --active.rounds 25. `null` gives an ordinary fit."
        parser.add_subclass_arguments(ActiveLearning, "active", help=about)

    def _prepare_subcommand_parser(
        self, klass: type, subcommand: str, **kwargs: Any
    ) -> LightningArgumentParser:
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs)
        if subcommand == "predict":
            parser.add_argument(
                "--output", type=str, help="Default: predictions.csv in the run's folder."
            )
            parser.add_argument("--overwrite", action="store_true", help=OVERWRITE)
        return parser

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the class that a checkpoint names, and override the flags."""

    def _set_seed(self) -> None:
        if not 0 <= self.options.seed_everything < 2**32:
            raise InputError(f"seed_everything must be from 0 to {2**32 - 1}")
        super()._set_seed()

    def before_instantiate_classes(self) -> None:
        path = self.options.ckpt_path
        if self.options.get("data") is None:
            raise InputError(
                f"no data: give --config with a run's config.yaml, or one of {configs.names()}"
            )
        if path is None and self.subcommand != "fit":
            raise InputError(f"{self.subcommand} needs a trained model: give --ckpt_path")
        table_fit.start_replay(self.options)
        self.folder = _run_folder(path)
        if self.subcommand != "fit" or self.folder is None:
            return
        seed = yaml.safe_load((self.folder / "config.yaml").read_bytes()).get("seed_everything")
        if seed != self.options.seed_everything:
            raise InputError(
                f"the checkpoint's run has seed_everything={seed}: resume with its config.yaml"
            )
        if not Path(path).exists():
            print("The run stopped before its first checkpoint, so it starts again.")
            self.options.ckpt_path = None

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            raise InputError(cause(str(error))) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.options.trainer
        self.active: ActiveLearning | None = self._get(self.config_init, "active")
        callbacks: list[Callback] = list(self._get(self.config_init, "trainer.callbacks") or [])
        if settings.accelerator == "auto":
            kwargs["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        if settings.enable_progress_bar is not False and not callbacks:
            callbacks.append(TQDMProgressBar(refresh_rate=50))
        if self.subcommand != "fit":
            kwargs["logger"] = False
        else:
            callbacks.append(self.active or Figures())
            if self.folder and settings.logger in (None, True):
                kwargs["logger"] = TensorBoardLogger(self.folder.parent, "", self.folder.name)
        trainer = super().instantiate_trainer(callbacks=callbacks, **kwargs)
        if trainer.world_size > 1 and self.subcommand == "predict":
            raise InputError("predict runs on one device: set --trainer.devices 1")
        if getattr(trainer.strategy, "_start_method", "popen") != "popen":
            raise InputError("that strategy keeps the results in its workers: use ddp")
        guard.attach(trainer)
        return trainer

    def after_instantiate_classes(self) -> None:
        # The checkpoint knows its model better than a config does, unless it holds a user's code.
        if self.subcommand != "fit":
            checkpoint = checkpoints.read(self.options.ckpt_path)
            code = [self.options.model.get(f"init_args.{key}") for key in ("transform", "encoder")]
            if checkpoint.get(checkpoints.KEY, {}).get("built_in") and code == [None, None]:
                self.model = load(self.options.ckpt_path)

    def before_fit(self) -> None:
        if self.folder and self.trainer.is_global_zero:
            remove_drafts(self.folder)
        if isinstance(self.datamodule, TableDataModule) and self.trainer.is_global_zero:
            print(*self.datamodule.dataset.describe(), sep="\n", flush=True)
            self.untrained = deepcopy(self.model)

    def after_fit(self) -> None:
        ranks.part(self.trainer)
        if not self.trainer.is_global_zero:
            return
        output.summarize_fit(self.trainer, self.model, self.datamodule, self.active)
        if isinstance(self.datamodule, TableDataModule):
            table_fit.report(self.trainer, self.untrained, self.options.trainer)
        output.show_files(self.trainer)

    def predict(self, **kwargs: Any) -> None:
        path = self.options.output or (self.folder or Path()) / "predictions.csv"
        check_output(path, self.options.ckpt_path, getattr(self.datamodule, "path", None))
        kwargs["return_predictions"] = True
        predictions = self.trainer.predict(**kwargs)
        inputs = torch.cat([batch[0] for batch in self.datamodule.predict_dataloader()])
        output.write_predictions(Output(path, self.options.overwrite), inputs, predictions or [])


def _with_config_paths(args: list[str]) -> list[str]:
    """Put the path of each shipped config in place of its name."""
    resolved: list[str] = []
    for arg in args:
        if resolved[-1:] in (["--config"], ["-c"]):
            resolved.append(str(configs.find(arg)))
        elif arg.startswith("--config="):
            resolved += ["--config", str(configs.find(arg.removeprefix("--config=")))]
        else:
            resolved.append(arg)
    return resolved


def _run_folder(checkpoint: str | Path | None) -> Path | None:
    """The folder of the run whose latest checkpoint this is. Any other starts a new folder."""
    if checkpoint is None or Path(checkpoint).parts[-2:] != ("checkpoints", "last.ckpt"):
        return None
    folder = Path(checkpoint).absolute().parents[1]
    return folder if (folder / "config.yaml").is_file() else None
