"""Describes the edits of a memory that have no effect on its notes."""

from typing import Any

from memory.consolidation import edits
from memory.consolidation.edit_anchors import EditAnchors
from memory.models import Memory
from reuse.notes.call_formatting import quote_value


def get_unplaced_edits(memory: Memory) -> list[Any]:
    return list(memory.unplaced_edits if memory.runs else memory.edits)


def describe_unapplied_edits(memory: Memory) -> list[str]:
    anchors = memory.get_anchors()
    return [
        *(
            f"{_describe_edit(edit, anchors)}: {_explain_unplaced(edit) if memory.runs else 'the memory has no runs'}."
            for edit in edits.parse_edits(get_unplaced_edits(memory))
        ),
        *(
            f"{_describe_edit(edit, anchors)}: an upgrade joined two memories, and the other one's edit applies."
            for edit in edits.parse_edits(memory.overridden_edits)
        ),
    ]


def _explain_unplaced(edit: edits.Edit) -> str:
    match edit:
        case edits.RemoveLine():
            return "no line matches it"
        case edits.MakeBinding() | edits.MakeConstant():
            return "no value matches it"
        case edits.RemoveStep():
            return "no step matches it, or it is the only step"
    return "no step matches it"


def _describe_edit(edit: edits.Edit, anchors: EditAnchors) -> str:
    def get_step_name(key: str) -> str:
        names = (
            anchor.name or anchor.tool or "the step with the user" for anchor in anchors.steps if anchor.step == key
        )
        return next(names, f"step {key}")

    match edit:
        case edits.SetTitle():
            return f"Set the title “{edit.text}”"
        case edits.SetRemark():
            return f"Set the remark “{edit.text}” on {get_step_name(edit.step)}"
        case edits.RemoveStep():
            return f"Remove {get_step_name(edit.step)}"
        case edits.AddLine():
            return f"Add “{edit.text}” to the {edit.section} of {get_step_name(edit.step)}"
        case edits.RemoveLine():
            line = next((anchor.assertion for anchor in anchors.lines if anchor.line == edit.line), None)
            if line is None:
                return f"Remove line {edit.line} from the {edit.section}"
            text = f"{{step}} shows {line.path} {quote_value(line.value)}" if line.path else line.text
            return f"Remove “{text.replace('{step}', get_step_name(line.step))}” from the {edit.section}"
        case edits.MakeBinding():
            return f"Make {edit.name} of {get_step_name(edit.step)} a binding"
        case edits.MakeConstant():
            return f"Fix {edit.name} of {get_step_name(edit.step)} at {quote_value(edit.value)}"
        case edits.NotFor():
            return f"Do not serve it for “{edit.task}”"
