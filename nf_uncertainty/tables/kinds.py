"""Telling what a column holds, and whether it belongs among the inputs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np
import pandas as pd

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.cells import (
    MISSING,
    Cell,
    is_empty,
    level,
    level_among,
    listing,
    spelled,
    text,
)
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.dates import day_order, is_date
from nf_uncertainty.tables.numbers import QUANTITY, shared_unit
from nf_uncertainty.tables.ratios import are_ratios, is_time
from nf_uncertainty.tables.table import Table

MAX_CATEGORIES = 100
FEW_CATEGORIES = 20
MIN_COUNTER = 10
SAMPLE = 1000
IDENTIFIER = re.compile(
    r"(.*[\W_])?(?i:id|uuid)|.*[a-z]I[Dd]|(?i:unnamed: \d+|__index_level_\d+__"
    r"|(run|std|standard)[ _.]*order"
    r"|(sample|run|row|entry|exp|experiment|trial|record|serial|specimen|test)?"
    r"[ _.-]*(no|nr|num|number|index|#)?\.?)"
)
FRACTION = re.compile(r"-?\d+[.,]\d*[1-9]\d*")
REMARKS = re.compile(r"(.*[\W_])?(comment|note|remark|description)s?", re.IGNORECASE)
PROGRESS_NAME = re.compile(
    r"((.*[\W_])?status|done|finished|completed?|pending|progress|measured|tested|to.?do) ?\??",
    re.IGNORECASE,
)
PROGRESS = {
    "done",
    "finished",
    "completed",
    "measured",
    "pending",
    "planned",
    "todo",
    "to do",
    "queued",
}
# Alone, these may be the levels of a factor.
BESIDE_PROGRESS = {
    *("complete", "ok", "failed", "cancelled", "canceled", "skipped", "repeat", "running"),
    *("started", "in progress", "ongoing", "not started", "not done", "waiting", "open", "new"),
    *("next", "idea", "-"),
}
ONLY_PROGRESS = "it tells what is done. A row is held back by pending in its target cell"
# A unit in brackets, or something that people vary in steps of one.
MEASURE = re.compile(
    r"[(\[].+[)\]]|(?<![a-z])(time|minute|hour|day|week|month|year|age|cycle|dose|ph)s?(?![a-z])",
    re.IGNORECASE,
)
CODE = re.compile(r"[A-Z]{2,5}")
ANSWERS = {"YES", "NO", "OK", "TRUE", "FALSE", "PASS", "FAIL", "HIGH", "LOW", "ON", "OFF"}


def number_column(table: Table, name: str) -> Column:
    return Column(name, unit=shared_unit(map(text, _sample(table, all_cells(name, table)))))


def infer(table: Table, name: str, others: Sequence[Table], insist: bool) -> Column | str:
    """The column as an input, or the reason to leave it out.

    Args:
        others: More tables with rows of the same kind.
        insist: The user asked for this column.
    """
    cells = all_cells(name, table, *others)
    sample = _sample(table, cells)
    # NO is also a gas, and ID an inner diameter.
    words = list(map(text, sample))
    fractions = any(map(FRACTION.fullmatch, words))
    if insist or fractions or not IDENTIFIER.fullmatch(name):
        if are_ratios(table, name, sample):
            # Unlike words, ratios that never repeat are no identifiers.
            few = 1 < len(set(_levels(table, cells))) <= FEW_CATEGORIES
            reason = None if insist or few else _against_categories(table, name, cells)
            return reason or category_column(table, name, cells)
        dates, times = sum(map(is_date, words)), sum(map(is_time, sample))
        # 10.03.04 is a date, unless the column also has the likes of 18.00.00.
        if 2 * max(dates, times) > len(sample):
            column = Column(name, "time" if times > dates else "date")
            return column if times > dates else replace(column, day_first=day_order(table, name))
        if sample and 2 * sum(bool(QUANTITY.fullmatch(word)) for word in words) >= len(sample):
            return number_column(table, name)
    reason = None if insist else _against_categories(table, name, cells)
    return reason or category_column(table, name, cells)


def category_column(table: Table, name: str, cells: Sequence[Cell]) -> Column:
    words = Counter(map(spelled, cells))
    # Of several spellings the commonest wins, and of those the first.
    ranked = [word for word, _ in reversed(words.most_common()) if _is_name(table, word)]
    spellings = {level(word): word for word in ranked}
    spellings = {
        key: word for key, word in spellings.items() if level_among(word, spellings) == key
    }
    if (count := len(spellings)) > MAX_CATEGORIES:
        raise InputError(
            f"{table.source}: column {name!r} has {count} categories, and the limit is "
            f"{MAX_CATEGORIES}: group them, or describe them by numbers"
        )
    if "NA" in words and "NA" not in (*spellings, *table.reading.na_values):
        _ask_about_na(table, name, sorted(spellings.values()))
    return Column(name, "category", spellings=spellings)


def all_cells(name: str, *tables: Table) -> list[Cell]:
    return [cell for table in tables if table.matches(name) for cell in table.column(name).tolist()]


def counts_rows(column: Column, values: np.ndarray) -> bool:
    """Whether these are row numbers, from which a model would learn the order of the file."""
    if column.unit or MEASURE.search(column.name):
        return False
    return len(values) >= MIN_COUNTER and any(
        np.array_equal(values, np.arange(len(values)) + start) for start in (0, 1)
    )


def marks_progress(
    column: Column, values: np.ndarray, labelled: np.ndarray, more: Sequence[Table]
) -> bool:
    """Whether this only tells what has been run, so that every candidate would look new."""
    measured, others = set(values[labelled]), set(values[~labelled])
    named = PROGRESS_NAME.fullmatch(column.name)
    if column.kind != "category":
        return bool(named) and len(measured) == 1 and measured <= {0, 1}
    if named:
        return len(measured) == 1 or (bool(others) and not measured & others)
    # A tick, or initials, in the rows that are done.
    elsewhere = {key for table in more for key in _levels(table, all_cells(column.name, table))}
    return len(measured) == 1 and others == {""} and elsewhere <= measured


def _ask_about_na(table: Table, name: str, others: Sequence[str]) -> None:
    """Among codes such as EU and APAC, NA may be one. It is none if numbers have it too."""
    codes = [word for word in others if CODE.fullmatch(word) and word not in ANSWERS]
    if not codes or not (len(codes) == len(others) or min(map(len, codes)) == 2):
        return
    for _, cells in table.cells.items():
        words = set(map(text, cells.tolist()))
        if "NA" in words and any(map(QUANTITY.fullmatch, words)):
            return
    raise InputError(
        f"{table.source}, column {name!r}: beside {listing(others)}, 'NA' may be a name. To keep "
        "it as one, give `not_missing` NA; if it means missing, give `na_values` NA"
    )


def _sample(table: Table, cells: Sequence[Cell]) -> list[Cell]:
    filled = [cell for cell in cells if not is_empty(cell)]
    spread = filled[:: len(filled) // SAMPLE + 1]
    missing = table.is_missing(pd.Series(list(map(text, spread)), dtype=str))
    return [cell for cell, skip in zip(spread, missing, strict=True) if not skip]


def _is_name(table: Table, word: str) -> bool:
    missing = text(word) in MISSING or word in table.reading.na_values
    return bool(word) and (not missing or word in table.reading.not_missing)


def _levels(table: Table, cells: Sequence[Cell]) -> list[str]:
    words = list(map(spelled, cells))
    levels = {word: level(word) for word in set(words) if _is_name(table, word)}
    return [levels[word] for word in words if word in levels]


def _against_categories(table: Table, name: str, cells: Sequence[Cell]) -> str | None:
    words = _levels(table, cells)
    distinct = len(set(words))
    if not words:
        return "empty"
    sentences = median(word.count(" ") for word in words) >= 3
    if REMARKS.fullmatch(name) or (sentences and 2 * len(words) < len(cells)):
        return "free text"
    if distinct == len(words) > 1 or distinct > max(FEW_CATEGORIES, len(words) / 2):
        return "free text" if sentences else "an identifier"
    if distinct > MAX_CATEGORIES:
        return (
            "an identifier" if IDENTIFIER.fullmatch(name) else f"over {MAX_CATEGORIES} categories"
        )
    if _are_progress(words):
        return ONLY_PROGRESS
    return "the same in every row" if distinct == 1 and len(words) == len(cells) else None


def _are_progress(levels: Sequence[str]) -> bool:
    words = set(map(str.casefold, levels))
    return bool(words & PROGRESS) and words <= PROGRESS | BESIDE_PROGRESS
