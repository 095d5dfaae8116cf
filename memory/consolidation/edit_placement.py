"""Applies stored edits to a compiled memory through their anchors, and keeps the anchors current. No Django."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from memory.consolidation import edit_anchors, edits
from memory.consolidation.edit_anchors import EditAnchors, LineAnchor, SlotAnchor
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
from memory.consolidation.merge import CompiledMemory
from memory.procedure import PLACEHOLDER, Action, StepAssertion, format_placeholder

# Appended to a step's id if older edits use that id for another step.
_KEY_SUFFIX = "+"


class Placement(NamedTuple):
    compiled: CompiledMemory
    anchors: EditAnchors
    unplaced_edits: list[Edit]


def place_edits(
    compiled: CompiledMemory, stored_edits: Iterable[Edit], anchors: EditAnchors, compiler_version: int
) -> Placement:
    """`compiler_version` derived all the runs of `compiled`. It is 0 while some of them await re-derivation."""
    placer = _EditPlacer(compiled, anchors, compiler_version)
    unplaced_edits = [edit for edit in stored_edits if not placer.place_edit(edit)]
    return Placement(placer.compiled, placer.anchors, unplaced_edits)


def get_step_key(step_id: str, anchors: EditAnchors) -> str:
    """The id by which stored edits refer to the step that has `step_id` now."""
    if anchor := next((anchor for anchor in anchors.steps if anchor.current_id == step_id), None):
        return anchor.step
    while any(anchor.step == step_id for anchor in anchors.steps):
        step_id += _KEY_SUFFIX
    return step_id


def convert_to_stored(new_edits: Iterable[Edit], anchors: EditAnchors) -> list[Edit]:
    """Gives `new_edits` the step ids of the stored edits, so that a later edit replaces an earlier one."""
    return [
        edit
        if isinstance(edit, SetTitle | RemoveLine | NotFor)
        else replace(edit, step=get_step_key(edit.step, anchors))
        for edit in new_edits
    ]


class _EditPlacer:
    def __init__(self, compiled: CompiledMemory, anchors: EditAnchors, compiler_version: int) -> None:
        self.compiled, self.anchors, self._compiler_version = compiled, anchors, compiler_version
        # Steps are matched before any edit, because removing one changes the positions of others.
        self._original_steps = compiled.procedure.steps + compiled.variants
        self._steps_by_key: dict[str, Action | None] = {}
        for anchor in anchors.steps:
            step = self._steps_by_key[anchor.step] = edit_anchors.match_step(anchor, self._original_steps)
            if step and compiler_version:
                self._store_step_anchor(anchor.step, step)

    def place_edit(self, edit: Edit) -> bool:
        """Returns False if the memory lacks what `edit` names."""
        if isinstance(edit, SetTitle | NotFor):
            self.compiled = edits.apply_edit(self.compiled, edit)
            return True
        if isinstance(edit, RemoveLine):
            return self._remove_line(edit)
        if (original_step := self._resolve_step(edit.step)) is None:
            return False
        if (step := edits.find_step(self.compiled, original_step.id)) is None:
            return True  # an earlier edit removed the step
        if isinstance(edit, MakeBinding | MakeConstant):
            if (name := self._resolve_slot(edit.step, edit.name, step)) is None:
                return False
            edit = replace(edit, name=name)
        elif isinstance(edit, SetRemark | AddLine):
            edit = replace(edit, text=PLACEHOLDER.sub(self._rename_placeholder, edit.text))
        self.compiled = edits.apply_edit(self.compiled, replace(edit, step=step.id))
        # The last step cannot be removed.
        return not (isinstance(edit, RemoveStep) and edits.find_step(self.compiled, step.id))

    def _store_anchors(self, new_anchors: EditAnchors) -> None:
        self.anchors = edit_anchors.merge_anchors(new_anchors, self.anchors)

    def _store_step_anchor(self, key: str, step: Action) -> None:
        anchor = edit_anchors.build_step_anchor(key, step, self._original_steps, self._compiler_version)
        self._store_anchors(EditAnchors(steps=[anchor]))

    def _resolve_step(self, key: str) -> Action | None:
        if key not in self._steps_by_key:
            step = next((step for step in self._original_steps if step.id == key.rstrip(_KEY_SUFFIX)), None)
            self._steps_by_key[key] = step
            if step:
                self._store_step_anchor(key, step)
        return self._steps_by_key[key]

    def _anchor_step(self, step_id: str) -> str:
        """Returns the key of the step with `step_id`, which has an anchor afterwards."""
        keys = (key for key, step in self._steps_by_key.items() if step and step.id == step_id)
        key = next(keys, None) or get_step_key(step_id, self.anchors)
        self._resolve_step(key)
        return key

    def _resolve_slot(self, key: str, name: str, step: Action) -> str | None:
        if anchor := edit_anchors.build_slot_anchor(key, name, step):
            self._store_anchors(EditAnchors(slots=[anchor]))
            return name
        anchor = next((anchor for anchor in self.anchors.slots if (anchor.step, anchor.name) == (key, name)), None)
        return edit_anchors.match_slot(name, anchor, step)

    def _rename_placeholder(self, match: re.Match[str]) -> str:
        name, steps = match[1], self.compiled.procedure.steps
        if step := next((step for step in steps if name in step.slots), None):
            self._resolve_slot(self._anchor_step(step.id), name, step)
            return match[0]
        anchored: list[tuple[Action | None, SlotAnchor | None]] = [
            (self._resolve_step(anchor.step), anchor) for anchor in self.anchors.slots if anchor.name == name
        ]
        # Without an anchor, the slot is assumed to have been named after its parameter.
        for step, anchor in anchored or [(step, None) for step in steps]:
            if step and (new_name := edit_anchors.match_slot(name, anchor, step)) and new_name in step.slots:
                return format_placeholder(new_name)
        return match[0]

    def _remove_line(self, edit: RemoveLine) -> bool:
        lines: list[StepAssertion] = getattr(self.compiled.procedure, edit.section)
        anchor = next(
            (anchor for anchor in self.anchors.lines if (anchor.section, anchor.line) == (edit.section, edit.line)),
            None,
        )
        matches = [line] if (line := edit_anchors.find_line(edit.line, lines)) else []
        if anchor and anchor.assertion:
            step = self._resolve_step(anchor.assertion.step)
            if step and not edits.find_step(self.compiled, step.id):
                return True  # an earlier edit removed the step with its lines
            if step and not (matches and self._compiler_version):
                guarded_step = self._resolve_step(anchor.assertion.guards)
                matches += edit_anchors.match_lines(
                    anchor,
                    _filter_lines(lines, step.id, guarded_step.id if guarded_step else ""),
                    is_recompiled=anchor.compiler_version < self._compiler_version,
                    is_mixed=not self._compiler_version,
                )
        if matches and (self._compiler_version or not (anchor and anchor.assertion)):
            self._store_line_anchor(edit, matches[0], lines)
        for line in matches:
            self.compiled = edits.apply_edit(self.compiled, replace(edit, line=edits.compute_line_id(line)))
        # Without an anchor, the edit has replaced the `AddLine` of its line, and nothing is left to remove.
        return bool(matches) or anchor is None

    def _store_line_anchor(self, edit: RemoveLine, line: StepAssertion, lines: Sequence[StepAssertion]) -> None:
        def copy_content(line: StepAssertion) -> StepAssertion:
            return StepAssertion(step="", path=line.path, value=line.value, text=line.text, evidence=line.evidence)

        guards = self._anchor_step(line.guards) if line.guards else ""
        anchor = LineAnchor(
            section=edit.section,
            line=edit.line,
            assertion=replace(copy_content(line), step=self._anchor_step(line.step), guards=guards),
            siblings=[copy_content(other) for other in _filter_lines(lines, line.step, line.guards) if other != line],
            compiler_version=self._compiler_version,
        )
        self._store_anchors(EditAnchors(lines=[anchor]))


def _filter_lines(lines: Sequence[StepAssertion], step_id: str, guarded_id: str) -> list[StepAssertion]:
    return [line for line in lines if line.step == step_id and (not guarded_id or line.guards in ("", guarded_id))]
