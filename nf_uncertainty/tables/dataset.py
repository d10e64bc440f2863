"""A table sorted into inputs and targets, and into rows that are measured and rows that are not."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.splits import draw_lots
from nf_uncertainty.tables import kinds
from nf_uncertainty.tables.cells import counted, is_added, listing, text
from nf_uncertainty.tables.checks import refuse_code
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.encoding import Encoding, Values, settings, take
from nf_uncertainty.tables.table import Names, Table, as_names

PENDING = "pending"
AS_ASKED = "as asked"
AFTERWARDS = "it is only known once a row is measured"
TELLTALE, TELLTALE_VALUES = 0.95, 6
AS_TEXT = ". If the column is not numbers, name it in `categories` or `ignore`"


class Dataset:
    """The columns that a model can use, parsed. `TableDataModule` describes the arguments.

    Args:
        keep: Columns to use even if they look like identifiers, without leaving out the rest.
        others: Tables of candidates, whose cells help to tell what a column holds.

    Attributes:
        encoding: The input columns, before they have learned from any row.
        values: Their cells.
        y: The targets (N, D), with NaN where there is none.
        labelled, unlabelled, pending: Masks of the rows. A row with only some of its targets,
            or with no input, is in none.
        asked: The columns that the user named as inputs.
        left_out: The reason for each column that is not used.
    """

    labelled: np.ndarray
    unlabelled: np.ndarray

    def __init__(
        self,
        table: Table,
        targets: Names,
        inputs: Names = None,
        ignore: Names = None,
        categories: Names = None,
        check_codes: bool = True,
        keep: Names = None,
        others: Sequence[Table] = (),
    ) -> None:
        self.table, self.left_out = table, dict[str, str]()
        self.targets = self._own(targets)
        if not self.targets:
            raise InputError("name the columns to predict in `targets`")
        self._read_targets()
        chosen, as_categories = self._own(inputs), self._own(categories)
        self.asked = asked = chosen + as_categories + self._own(keep)
        if both := [name for name in self.targets if name in asked]:
            raise InputError(f"column {both[0]!r} is a target, so it cannot be an input")
        offered = self._offered(chosen, ignore, asked)
        found: list[tuple[Column, np.ndarray]] = []
        for name in chosen or offered:
            column = (
                kinds.category_column(table, name, kinds.all_cells(name, table, *others))
                if name in as_categories
                else kinds.infer(table, name, others, name in asked)
            )
            if isinstance(column, str):
                self.left_out[name] = column
            else:
                found.append((column, column.parse(table, hint=AS_TEXT)))
        columns = [column for column, _ in found]
        self.encoding = Encoding(columns, self.targets, table.reading.na_values, check_codes)
        self.values: Values = [values for _, values in found]
        for column, values in found:
            if column.missing(values)[self.labelled].all():
                self.leave_out(column.name, "empty in the labelled rows")
            elif column.name not in asked and len(found) > 1 and kinds.counts_rows(column, values):
                self.leave_out(column.name, "row numbers")
            elif column.name not in asked and kinds.marks_progress(
                column, values, self.labelled, others
            ):
                self.leave_out(column.name, kinds.ONLY_PROGRESS)
        self._require_inputs()
        # A footnote or an unnamed total.
        self.blank = self.encoding.missing(self.values).all(1) & ~self.pending
        self.labelled, self.unlabelled = self.labelled & ~self.blank, self.unlabelled & ~self.blank
        for name, values in zip(self.targets, self.y.T, strict=True) if check_codes else ():
            refuse_code(table, name, values)
        self.encoding.check(table, self.values)
        for name in self.unset():
            if name not in asked and self.telltale(name):
                self.leave_out(name, AFTERWARDS)

    @property
    def planned(self) -> np.ndarray:
        """The rows that have inputs and await their targets."""
        return (self.unlabelled | self.pending) & ~self.encoding.missing(self.values).all(1)

    def unset(self) -> list[str]:
        """The inputs that most labelled rows have and no planned row has, as results would be."""
        gaps, planned = self.encoding.missing(self.values), self.planned
        unset = gaps[planned].all(0) & planned.any() & (gaps[self.labelled].mean(0) < 0.5)
        return list(compress(self.encoding.names, unset))

    def telltale(self, name: str) -> str | None:
        """The target that the input `name` all but gives, if there is one."""
        place = self.encoding.names.index(name)
        if self.encoding.columns[place].kind != "number":
            return None
        rows = pd.DataFrame(self.y[self.labelled], columns=self.targets)
        own = pd.Series(self.values[place][self.labelled])
        if own.nunique() < TELLTALE_VALUES:
            return None
        with np.errstate(invalid="ignore"):
            # Ranks find a curved relation, and values a straight one with noise near 0.
            bonds = np.fmax(rows.corrwith(own).abs(), rows.rank().corrwith(own.rank()).abs())
        return str(bonds.idxmax()) if bonds.max() >= TELLTALE else None

    def leave_out(self, name: str, reason: str) -> None:
        columns, place = list(self.encoding.columns), self.encoding.names.index(name)
        del columns[place], self.values[place]
        self.encoding = replace(self.encoding, columns=columns)
        self.left_out[name] = reason
        self._require_inputs()

    def learn(self, rows: np.ndarray) -> tuple[Encoding, np.ndarray]:
        """The encoding that these training rows give, and all rows' inputs (N, K) under it."""
        encoding = self.encoding.learn(take(self.values, rows))
        return encoding, encoding.encode(self.values)

    def lots(self, seed: int) -> np.ndarray:
        """For splits: a number in (0, 1) for each labelled row, which repeats of an input share."""
        setting, lots = settings(take(self.values, self.labelled)), np.full(len(self.y), np.nan)
        lots[self.labelled] = draw_lots(setting, np.random.default_rng(seed).permutation)
        return lots

    def describe(self) -> list[str]:
        """Which rows and columns are used, and as what."""
        (counts, *unused), uses = self.row_notes(), self.uses()
        width = max(map(len, uses))
        return [counts, *(f"  {name:<{width}}  {use}" for name, use in uses.items()), *unused]

    def row_notes(self) -> list[str]:
        table = self.table
        sorts = {"labelled": self.labelled, "unlabelled": self.unlabelled, PENDING: self.pending}
        counts = ", ".join(f"{rows.sum()} {name}" for name, rows in sorts.items() if rows.any())
        partly = ~(self.labelled | self.unlabelled | self.pending | self.blank)
        unused = {"only some targets are given": partly, "no input is given": self.blank}
        return [f"{table.source}: {counted(len(table))}, {counts}", *table.notes] + [
            f"Not used, because {why}: {table.mention(rows)}"
            for why, rows in unused.items()
            if rows.any()
        ]

    def uses(self) -> dict[str, str]:
        uses = dict.fromkeys(self.targets, "target")
        for column, values in zip(self.encoding.columns, self.values, strict=True):
            use = f"{column.kind} in {column.unit}" if column.unit else column.kind
            gaps = column.missing(values)
            if column.kind == "category":
                words = sorted(map(column.spelled, set(values[~gaps])))
                use += f": {listing(sorted(words, key=str.casefold))}"
            if (gaps & self.labelled).any():
                use += f"; missing in {self.table.mention(gaps & self.labelled)}, still used"
            if column.kind == "category" and (self.table.words(column.name)[gaps] == "NA").any():
                use += "; NA counts as missing"
            uses[column.name] = use
        return uses | {name: f"left out: {reason}" for name, reason in self.left_out.items()}

    def _own(self, names: Names) -> list[str]:
        """These names as the table spells them."""
        return as_names([self.table.names[self.table.position(name)] for name in as_names(names)])

    def _read_targets(self) -> None:
        table = self.table
        self.y = np.column_stack([kinds.number_column(table, t).parse(table) for t in self.targets])
        marks = [table.words(target).str.lower() == PENDING for target in self.targets]
        self.pending = np.any(marks, 0)
        self.labelled = ~np.isnan(self.y).any(1)
        self.unlabelled = np.isnan(self.y).all(1) & ~self.pending
        if self.labelled.sum() < 2:
            raise InputError(
                f"{table.source} has {counted(int(self.labelled.sum()))} with a value for "
                f"{' and '.join(map(repr, self.targets))}, and a model needs at least 2"
            )

    def _offered(self, chosen: list[str], ignore: Names, asked: list[str]) -> list[str]:
        """The columns that may be inputs. The others get their reason in `left_out`."""
        table, offered = self.table, []
        # `position` refuses a name that is not there. One that is there twice can be ignored.
        ignored = {p for n in as_names(ignore) for p in table.matches(n) or [table.position(n)]}
        for place, name in enumerate(table.names):
            if not name:
                if any(map(text, table.cells[place])):
                    self.left_out[f"column {place + 1}"] = "it has no name"
            elif place in ignored and name in chosen + self.targets:
                option = "inputs" if name in chosen else "targets"
                raise InputError(f"column {name!r} is in both `{option}` and `ignore`: choose one")
            elif place in ignored or (chosen and name not in chosen + self.targets):
                self.left_out[name] = AS_ASKED
            elif is_added(name, self.targets) and name not in asked + self.targets:
                self.left_out[name] = "it describes a target"
            elif name not in self.targets:
                offered.append(name)
        return offered

    def _require_inputs(self) -> None:
        if not self.values:
            reasons = listing([f"{name!r} ({why})" for name, why in self.left_out.items()])
            hint = f"; left out are {reasons}. Name what to use in `inputs`" if reasons else ""
            raise InputError(f"{self.table.source} has no column to use as an input{hint}")
