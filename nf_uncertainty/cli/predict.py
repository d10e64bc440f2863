"""`predict`: a checkpoint's predictions for the rows of a file."""

from nf_uncertainty.cli.options import OVERWRITE, READING, TableParser, flags_in_errors
from nf_uncertainty.errors import require_count
from nf_uncertainty.runtime.files import refuse_overwrite

ON_A_CONFIG = "--config", "-c", "--data", "--print_config"


def run(args: list[str]) -> None:
    flags = {arg.partition("=")[0].partition(".")[0] for arg in args}
    if "--input" not in flags and flags.intersection(ON_A_CONFIG):
        from nf_uncertainty.cli import trainer

        return trainer.run(args)
    parser = TableParser(
        "predict",
        "Copy the rows of a table, adding each target's mean, spreads and quantiles.",
        "With --config instead of --input, it predicts the test rows of that config's data.",
    )
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint that fit wrote.")
    parser.add_argument("--input", required=True, help="A CSV, TSV, Excel or Parquet file.")
    parser.add_argument("--output", default="predictions.csv", help="Default: predictions.csv.")
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE)
    parser.add_argument("--samples", type=int, help="Write this many draws for each row instead.")
    parser.add_argument("--seed", type=int, default=0, help="Of the draws.")
    options = parser.parse_args(args[1:])
    require_count(0, seed=options.seed)
    refuse_overwrite(options.output, options.input, options.ckpt_path)

    from nf_uncertainty.lab import TableModel
    from nf_uncertainty.runtime.seeding import seeded
    from nf_uncertainty.tables import Reading

    reading = Reading(**{name: getattr(options, name) for name in READING})
    with flags_in_errors(), seeded(options.seed):
        model = TableModel.load(options.ckpt_path, check_codes=options.check_codes)
        remarks = model.write(
            options.input, options.output, options.samples, reading, options.overwrite
        )
    print(*remarks, sep="\n")
