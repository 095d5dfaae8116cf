"""Converts the rows of an earlier export format to the current one.

A new table, or a new column with a default, needs no step. Any other change to an exported table or to the JSON in it
increments `layout.VERSION` and adds a step here. tests/release/ imports a file of each released format.
"""

from collections.abc import Callable

from curation.export import layout
from curation.export.layout import ExportRow

# The step at key N converts one row of format N into any number of rows of format N + 1.
UPGRADE_STEPS: dict[int, Callable[[ExportRow], list[ExportRow]]] = {
    # Format 2 adds membership lines and the anchors of edits. `format_1` infers both after the runs are derived.
    1: lambda row: [row],
}


def upgrade_row(row: ExportRow, file_version: int) -> list[ExportRow]:
    rows = [row]
    for version in range(file_version, layout.VERSION):
        rows = [new_row for old_row in rows for new_row in UPGRADE_STEPS[version](old_row)]
    return rows
