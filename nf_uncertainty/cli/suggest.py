"""`suggest`: the experiments to run next."""

from nf_uncertainty.cli.options import (
    NAMES,
    OVERWRITE,
    READING,
    TableParser,
    aligned,
    flags_in_errors,
    refuse_repeat,
)
from nf_uncertainty.errors import InputError

SHOWN_ROWS = 20


def run(args: list[str]) -> None:
    parser = TableParser("suggest", "Fit a table's labelled rows, and choose what to measure next.")
    add = parser.add_argument
    add("path", metavar="TABLE", help="A CSV, TSV, Excel or Parquet file.")
    add("--targets", **NAMES, help="The measured columns.")
    add("--n", type=int, default=10, help="Rows to choose. Default: 10.")
    add("--output", help="A file to write them to. By default they are only printed.")
    add("--overwrite", action="store_true", help=OVERWRITE)
    add("--candidates", metavar="FILE", help="Rows to choose from. Default: the unlabelled ones.")
    about = "Values to choose from: temp=20:80, time=1:8:0.5 or solvent=water,ethanol."
    add("--ranges", nargs="*", action="extend", metavar="NAME=VALUES", help=about)
    about = "Experiments under way. A target cell that says pending marks its row too."
    add("--pending", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    add("--maximize", metavar="NAME", help="Search for high values of this target.")
    add("--minimize", metavar="NAME", help="Search for low values of this target.")
    about = "What a target cannot pass: yield=0:100, or mass=0: for an open end."
    add("--bounds", nargs="+", action="extend", default=[], metavar="NAME=LOW:HIGH", help=about)
    add("--inputs", **NAMES, help="Default: all columns but identifiers and free text.")
    add("--ignore", **NAMES, help="Columns to leave out.")
    add("--categories", **NAMES, help="Columns whose numbers are names.")
    add("--model", default="NflowsBase", help="A built-in model. Default: NflowsBase.")
    add("--max_steps", type=int, help="A limit on training.")
    add("--seed", type=int, default=0)
    options = vars(parser.parse_args(args[1:]))
    if not (options["targets"] or options["maximize"] or options["minimize"]):
        raise InputError("name the measured columns with --targets")
    if options["ranges"] is not None:
        options["ranges"] = _named("ranges", options["ranges"])
    options["bounds"] = {k: _ends(v) for k, v in _named("bounds", options["bounds"]).items()}

    from nf_uncertainty.lab import suggest
    from nf_uncertainty.tables import Reading
    from nf_uncertainty.tables.cells import counted, spelled

    reading = Reading(**{name: options.pop(name) for name in READING})
    with flags_in_errors():
        batch = suggest(**options, reading=reading)
    rows = batch.rows[:SHOWN_ROWS] if options["output"] else batch.rows
    given = len(batch.header) - batch.added
    lines = [list(map(spelled, batch.header))]
    lines += [[*map(spelled, row[:given]), *(f"{v:.4g}" for v in row[given:])] for row in rows]
    filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
    print(*batch.notes, "", aligned(list(zip(*filled, strict=True))), sep="\n")
    if options["output"]:
        print(f"\nWrote {counted(len(batch.rows))} to {options['output']}")


def _named(option: str, entries: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    given: dict[str, object] = {}
    for entry in entries:
        name, _, values = entry.rpartition("=")
        if not name:
            listed = " or NAME=A,B,C" * (option == "ranges")
            raise InputError(f"--{option} takes NAME=LOW:HIGH{listed}; got {entry!r}")
        refuse_repeat(given, f"{name.strip()!r} in --{option}", values)
        named[name.strip()] = values
    return named


def _ends(written: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in written.split(":"))
    except ValueError:
        raise InputError(f"--bounds takes NAME=LOW:HIGH; got {written!r}") from None
    return low, high
