"""Imports outcome labels for stored runs from CSV, including spreadsheet dialects."""

import csv
import re
from collections.abc import Iterator

from django.db import transaction
from msgspec import Struct

from banks.models import Bank
from trajectories import services
from trajectories.models import Trajectory
from trajectories.run import Outcome
from trajectories.serialization import sanitize_for_storage

_COLUMN_ALIASES = {
    "id": ("id", "run_id", "run", "trajectory_id", "trajectory"),
    "success": ("success", "label", "outcome", "passed", "result"),
    "verifier": ("verifier",),
    "evidence": ("evidence", "reason", "note", "notes", "comment"),
}
_TRUE_VALUES = "true t yes y 1 1.0 1,0 1.00 pass passed success ok wahr vrai verdadero"
_FALSE_VALUES = "false f no n 0 0.0 0,0 0.00 fail failed failure falsch faux falso"
_SUCCESS_BY_LABEL = dict.fromkeys(_TRUE_VALUES.split(), True) | dict.fromkeys(_FALSE_VALUES.split(), False)
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_DELIMITERS = ",;\t|"
# Distinguishes a label from the outcome in the run's own file, so that importing that file again keeps the label.
_DEFAULT_VERIFIER = "label"
_MAX_HEADER_LINE = 20
_MAX_REPORTED_ERRORS = 20


class LabelError(Exception):
    pass


class LabelRow(Struct):
    line: int
    id: str
    outcome: Outcome


def read_labels(text: str) -> list[LabelRow]:
    """Parses the CSV `text`, skipping rows with an empty label. Raises LabelError with the invalid line numbers."""
    labels: dict[str, LabelRow] = {}
    errors = []
    for line, row in _iter_rows(text):
        if isinstance(row, str):
            errors.append(f"Line {line}: {row}")
            continue
        if not row.get("success"):
            continue
        success, run_id = _SUCCESS_BY_LABEL.get(row["success"].casefold()), row.get("id", "")
        if not run_id:
            errors.append(f"Line {line}: the id is empty.")
        elif success is None:
            errors.append(f"Line {line}: {row['success'][:40]!r} is not a valid label. Expected true or false.")
        elif run_id in labels and labels[run_id].outcome.success != success:
            errors.append(f"Line {line}: {run_id[:80]!r} has the opposite label on line {labels[run_id].line}.")
        else:
            outcome = Outcome(success, row.get("verifier") or _DEFAULT_VERIFIER, row.get("evidence", ""))
            labels[run_id] = LabelRow(line, run_id, outcome)
    _raise_for_errors(errors)
    return list(labels.values())


def _iter_rows(text: str) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Yields (line number, cells by column), or an error message in place of the cells of a malformed row."""
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
    line = 1
    try:
        start, delimiter, columns = _find_header(lines)
        for line, earlier_text in enumerate(lines[: start - 1], 1):
            if _has_inline_label(earlier_text.strip().strip(_DELIMITERS)):
                yield line, f"a label precedes the header on line {start}."
        reader = csv.reader(lines[start - 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
        header = [cell.strip() for cell in next(reader)]
        line = start + 1
        for raw_cells in reader:
            cells = [cell.strip().removeprefix("\ufeff") for cell in raw_cells]
            if any(cells) and cells != header:  # Concatenated files repeat the header.
                yield line, _parse_row(cells, columns, len(header), delimiter)
            line = start + reader.line_num
    except csv.Error as error:
        raise LabelError(f"Line {line}: the file is not valid CSV: {error}.") from None


def _has_inline_label(text: str) -> bool:
    _, *other_words = re.split(r"\s*[,;|\t]\s*|\s+(?=\S+$)", text)
    return any(word.strip("\"'").casefold() in _SUCCESS_BY_LABEL for word in other_words)


def _parse_row(cells: list[str], columns: dict[str, int], column_count: int, delimiter: str) -> dict[str, str] | str:
    row = {name: cells[index] for name, index in columns.items() if index < len(cells)}
    if row.get("success"):
        if any(cells[column_count:]):
            return f"the row has {len(cells)} cells and the header {column_count}. Quote values with {delimiter!r}."
        return row
    # A label in another cell is misplaced if it follows another delimiter, or lies past the header's columns.
    has_misplaced_label = _has_inline_label(row.get("id") or cells[0]) or any(cells[column_count:])
    if "success" not in row or has_misplaced_label:
        content = delimiter.join(cells).rstrip(delimiter)[:80]
        return f"{content!r} has no `success` cell. Separate the columns with {delimiter!r}, as in the header."
    return row


def _find_header(lines: list[str]) -> tuple[int, str, dict[str, int]]:
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = ["_".join(re.findall(r"[a-z]+", cell.casefold())) for cell in cells]
            present_aliases = {
                column: [name for name in aliases if name in names] for column, aliases in _COLUMN_ALIASES.items()
            }
            if present_aliases["id"] and present_aliases["success"]:
                for column in ("id", "success"):
                    if names.count(name := present_aliases[column][0]) > 1:
                        raise LabelError(f"Line {number}: the header has several `{name}` columns. Keep one.")
                return (
                    number,
                    delimiter,
                    {column: names.index(matches[0]) for column, matches in present_aliases.items() if matches},
                )
    raise LabelError("The file needs a header row with the columns `id` and `success`.")


@transaction.atomic
def apply_labels(*, bank: Bank, labels: list[LabelRow]) -> None:
    """Stores `labels` atomically as attested outcomes. Raises LabelError."""
    trajectories = Trajectory.objects.current().filter(
        bank=bank, external_id__in=[sanitize_for_storage(label.id) for label in labels]
    )
    pk_by_run_id = dict(trajectories.select_for_update().order_by("pk").values_list("external_id", "pk"))
    _raise_for_errors([_format_unknown_id_error(label, bank) for label in labels if label.id not in pk_by_run_id])
    for label in labels:
        services.add_outcome(
            trajectory=Trajectory.objects.with_payload().get(pk=pk_by_run_id[label.id]), outcome=label.outcome, key=None
        )


def _format_unknown_id_error(label: LabelRow, bank: Bank) -> str:
    hint = (
        " The spreadsheet has rounded it; format the column as text."
        if _SCIENTIFIC_NOTATION.fullmatch(label.id)
        else ""
    )
    return f"Line {label.line}: the bank {bank} has no run with the id {label.id[:80]!r}.{hint}"


def _raise_for_errors(errors: list[str]) -> None:
    if errors:
        overflow = [f"And {len(errors) - _MAX_REPORTED_ERRORS:,} more."] if len(errors) > _MAX_REPORTED_ERRORS else []
        raise LabelError("\n".join([*errors[:_MAX_REPORTED_ERRORS], *overflow]))
