"""Validates an edit's references against its memory, and checks that its text is safe to serve to any task."""

from collections.abc import Sequence

from django.conf import settings

from banks.errors import RequestRefusedError
from curation.reports.outline import Outline, build_outline
from memory.consolidation import edits
from memory.consolidation.edits import (
    AddLine,
    Edit,
    MakeBinding,
    MakeConstant,
    NotFor,
    RemoveLine,
    RemoveStep,
    SetRemark,
    SetTitle,
)
from memory.models import Memory
from memory.procedure import PLACEHOLDER
from reuse.leaks.detector import LeakDetector
from trajectories.factories import create_redactor, load_eraser
from trajectories.redaction import MARKER

MAX_TEXT_LENGTH = 500
MAX_EDITS = 200


def validate_edits(memory: Memory, new_edits: Sequence[Edit]) -> list[str]:
    """Returns the values that look task-specific and need confirmation. Raises RequestRefusedError."""
    if not memory.runs:
        raise RequestRefusedError("A memory with no verified runs cannot be edited.")
    if len(memory.edits) + len(new_edits) > MAX_EDITS:
        raise RequestRefusedError(f"A memory can have at most {MAX_EDITS} edits.")
    outline = build_outline(memory.compiled)
    for edit in new_edits:
        if isinstance(edit, NotFor):
            _check_task(edit.task, memory.bank_id)
        else:
            _check_references(edit, outline)
            _check_text(edit, outline, memory.bank_id)
    if {step.id for step in outline.steps} <= {edit.step for edit in new_edits if isinstance(edit, RemoveStep)}:
        raise RequestRefusedError("A memory must keep at least one step. Archive it instead.")
    detector = LeakDetector.from_memory(memory.compiled)
    return sorted(
        {value for edit in new_edits for value in detector.find_in_authored_text(edits.get_authored_text(edit))}
    )


def _check_task(task: str, bank_id: int) -> None:
    if not task.strip() or "\0" in task or len(task) > settings.MAX_TASK_CHARS:
        raise RequestRefusedError(f"`task` must have 1 to {settings.MAX_TASK_CHARS:,} characters and no NUL.")
    if load_eraser(bank_id).erase(create_redactor().redact_text(task)) != task:
        raise RequestRefusedError("`task` contains a secret, or a value that this bank has forgotten.")


def _check_references(edit: Edit, outline: Outline) -> None:
    if isinstance(edit, SetTitle | NotFor):
        return
    if isinstance(edit, RemoveLine):
        if all(line.id != edit.line for line in getattr(outline, edit.section)):
            raise RequestRefusedError(f"There is no line {edit.line[:40]!r} in the memory's {edit.section}.")
        return
    step = next((step for step in outline.steps if step.id == edit.step), None)
    if step is None:
        step_ids = ", ".join(other.id for other in outline.steps)
        raise RequestRefusedError(f"The memory has no step {edit.step[:40]!r}. Its steps are {step_ids}.")
    if isinstance(edit, MakeBinding) and edit.name not in step.constants:
        raise RequestRefusedError(f"{step.text} has no constant named {edit.name[:40]!r}.")
    if isinstance(edit, MakeConstant) and edit.name not in [*step.bindings, *step.constants]:
        raise RequestRefusedError(f"{step.text} has no binding named {edit.name[:40]!r}.")


def _check_text(edit: Edit, outline: Outline, bank_id: int) -> None:
    text = edits.get_authored_text(edit)
    if isinstance(edit, SetTitle | AddLine | MakeConstant) and not text.strip():
        raise RequestRefusedError("The text is empty.")
    if len(text) > MAX_TEXT_LENGTH:
        raise RequestRefusedError(f"The text has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH}.")
    if not text.isprintable():
        raise RequestRefusedError("The text must be one line, with no control characters.")
    if isinstance(edit, MakeConstant) and not isinstance(edit.value, str) and not abs(edit.value) < 2**63:
        raise RequestRefusedError("`value` is too large: its magnitude must be below 2**63. Pass it as a string.")
    binding_names = (
        {name for step in outline.steps for name in step.bindings} if isinstance(edit, SetRemark | AddLine) else set()
    )
    if unknown_names := set(PLACEHOLDER.findall(text)) - binding_names:
        raise RequestRefusedError(f"{{{{{min(unknown_names)}}}}} is not a binding that this text can refer to.")
    # The redactor may recognize a password only by its parameter name.
    redactor_input = {edit.name: text} if isinstance(edit, MakeConstant) else text
    if MARKER.search(text) or create_redactor().redact_value(redactor_input) != redactor_input:
        raise RequestRefusedError("The text contains a secret, which must not appear in a note.")
    if load_eraser(bank_id).erase(text) != text:
        raise RequestRefusedError("The text contains a value that this bank has forgotten.")
