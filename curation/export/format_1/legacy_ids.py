"""Anchors the edits of release 0.1.0 by recomputing its step and line ids. The two formulas here never change."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from memory.consolidation.edit_anchors import EditAnchors, LineAnchor, build_step_anchor
from memory.consolidation.edits import AddLine, Edit, RemoveLine, Section
from memory.consolidation.merge import CompiledMemory
from memory.procedure import IDENTIFY, Action, StepAssertion

_FIELD_ASSERTION = re.compile(r' shows (.+?) (".*")')


def map_legacy_step_ids(compiled: CompiledMemory) -> dict[str, Action]:
    counts: Counter[str] = Counter()
    steps_by_id = {}
    for step in compiled.procedure.steps + compiled.variants:
        label = step.name if step.control else step.calls
        name = f"{step.tool}\n{label}" if step.tool else step.role
        counts[name] += 1
        legacy_id = hashlib.sha256(f"{name}\n{counts[name]}".encode()).hexdigest()[:10]
        steps_by_id[IDENTIFY if step.role == "identify" else legacy_id] = step
    return steps_by_id


def _compute_legacy_line_id(line: StepAssertion) -> str:
    content = [line.step, line.path, line.value, line.text, line.guards]
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:10]


def build_legacy_anchors(compiled: CompiledMemory, past_edits: Sequence[Edit], diffs: Sequence[str]) -> EditAnchors:
    """`compiled` is unedited. `diffs` are from the memory's audit log, and quote each line that was removed."""
    steps_by_id = map_legacy_step_ids(compiled)
    added_line_ids = {
        _compute_legacy_line_id(StepAssertion(step=edit.step, text=edit.text))
        for edit in past_edits
        if isinstance(edit, AddLine)
    }
    lines = []
    for edit in past_edits:
        if isinstance(edit, RemoveLine) and edit.line not in added_line_ids:
            candidates = _iter_line_candidates(compiled, edit.section, steps_by_id, diffs)
            line = next((line for line in candidates if _compute_legacy_line_id(line) == edit.line), None)
            lines.append(LineAnchor(section=edit.section, line=edit.line, assertion=line))
    used_ids = {getattr(edit, "step", "") for edit in past_edits}
    used_ids |= {
        key for anchor in lines if anchor.assertion for key in (anchor.assertion.step, anchor.assertion.guards)
    }
    all_steps = compiled.procedure.steps + compiled.variants
    steps = [build_step_anchor(key, step, all_steps, 0) for key, step in steps_by_id.items() if key in used_ids]
    return EditAnchors(steps=steps, lines=lines)


def _iter_line_candidates(
    compiled: CompiledMemory, section: Section, steps_by_id: dict[str, Action], diffs: Sequence[str]
) -> Iterator[StepAssertion]:
    """Lines as release 0.1.0 may have stored them: the current ones, and then those that `diffs` remove."""
    legacy_ids = {step.id: key for key, step in steps_by_id.items()}
    for line in getattr(compiled.procedure, section):
        step_id, guards = legacy_ids.get(line.step, ""), legacy_ids.get(line.guards, "")
        yield StepAssertion(step=step_id, guards=guards, path=line.path, value=line.value, text=line.text)
    prefix = f"- {section.capitalize()}: "
    texts = [line.removeprefix(prefix) for diff in diffs for line in diff.splitlines() if line.startswith(prefix)]
    guarded_ids = ["", *(key for key, step in steps_by_id.items() if step.role == "effect")]
    for text in texts:
        for key, step in steps_by_id.items():
            for line in _parse_outline_line(text, key, step.name or "the step with the user"):
                yield from (replace(line, guards=guards) for guards in guarded_ids)


def _parse_outline_line(text: str, step_id: str, step_name: str) -> Iterator[StepAssertion]:
    for count in (0, 1, -1):
        yield StepAssertion(step=step_id, text=text.replace(step_name, "{step}", count))
    if match := _FIELD_ASSERTION.fullmatch(text.removeprefix(step_name)):
        with suppress(msgspec.DecodeError):
            yield StepAssertion(step=step_id, path=match[1], value=msgspec.json.decode(match[2], type=str))
