"""Finds the steps, slots and lines that edits name, after their ids or wording have changed. No Django.

A stored edit is never rewritten, so it stays comparable with the audit log. An anchor describes what its id meant.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

from msgspec import Struct

from memory.consolidation.edits import Section, compute_line_id
from memory.procedure import PLACEHOLDER, Action, Evidence, StepAssertion

# The word-level similarity at which two lines are the same, unless their evidence says so.
_MIN_LINE_SIMILARITY = 0.8


class StepAnchor(Struct, kw_only=True):
    """`step` is the id in the edits, and `current_id` the id that the step had last."""

    step: str
    current_id: str
    tool: str | None
    name: str
    # Its index among the steps with the same `tool` and `name`, and their number.
    index: int
    count: int
    evidence: list[Evidence]
    compiler_version: int


class SlotAnchor(Struct, kw_only=True):
    """The slot `name` was placeholder `index` of `count` in `parameter`. That is empty for a control's selector."""

    step: str
    name: str
    parameter: str
    index: int
    count: int


class LineAnchor(Struct, kw_only=True):
    """`line` is the id in the edit. `assertion` refers to steps as edits do; None if only the id is known."""

    section: Section
    line: str
    assertion: StepAssertion | None = None
    # The other lines about the same step, which must not be mistaken for it.
    siblings: list[StepAssertion] = []
    compiler_version: int = 0


class EditAnchors(Struct):
    steps: list[StepAnchor] = []
    slots: list[SlotAnchor] = []
    lines: list[LineAnchor] = []


def merge_anchors(preferred: EditAnchors, other: EditAnchors) -> EditAnchors:
    return EditAnchors(
        list({anchor.step: anchor for anchor in other.steps + preferred.steps}.values()),
        list({(anchor.step, anchor.name): anchor for anchor in other.slots + preferred.slots}.values()),
        list({(anchor.section, anchor.line): anchor for anchor in other.lines + preferred.lines}.values()),
    )


def build_step_anchor(key: str, step: Action, steps: Sequence[Action], compiler_version: int) -> StepAnchor:
    peer_ids = list(_find_peers(steps, step.tool, step.name))
    return StepAnchor(
        step=key,
        current_id=step.id,
        tool=step.tool,
        name=step.name,
        index=peer_ids.index(step.id),
        count=len(peer_ids),
        evidence=step.evidence,
        compiler_version=compiler_version,
    )


def _find_peers(steps: Sequence[Action], tool: str | None, name: str) -> dict[str, Action]:
    return {step.id: step for step in steps if (step.tool, step.name) == (tool, name)}


def match_step(anchor: StepAnchor, steps: Sequence[Action]) -> Action | None:
    """The step that stems from the same call of the same run, or else has the same id, or else the same position."""
    cited_steps = [step for step in steps if step.tool == anchor.tool and set(step.evidence) & set(anchor.evidence)]
    peers = list(_find_peers(steps, anchor.tool, anchor.name).values())
    # One call that runs code may yield several steps, so evidence alone may be ambiguous.
    if len(cited_steps) == 1 and (cited_steps[0] in peers or not peers):
        return cited_steps[0]
    if step := next((step for step in steps if step.id in (anchor.current_id, anchor.step)), None):
        return step
    return peers[anchor.index] if len(peers) == anchor.count else None


def build_slot_anchor(key: str, name: str, step: Action) -> SlotAnchor | None:
    for parameter in (*step.args, ""):
        if name in (names := _list_slot_names(step, parameter)):
            return SlotAnchor(step=key, name=name, parameter=parameter, index=names.index(name), count=len(names))
    return None


def _list_slot_names(step: Action, parameter: str) -> list[str]:
    if not parameter:
        return [step.control.picked_by] if step.control and step.control.picked_by else []
    return PLACEHOLDER.findall(str(step.args.get(parameter, "")))


def match_slot(name: str, anchor: SlotAnchor | None, step: Action) -> str | None:
    """The slot or parameter of `step` that `name` meant. A slot may have become a fixed value, or the reverse."""
    if name in step.slots:
        return name
    parameter, index, count = (anchor.parameter, anchor.index, anchor.count) if anchor else (name, 0, 1)
    if len(names := _list_slot_names(step, parameter)) == count:
        return names[index]
    return parameter if parameter in step.args and not names and count == 1 else None


def match_lines(
    anchor: LineAnchor, candidates: Sequence[StepAssertion], *, is_recompiled: bool, is_mixed: bool
) -> list[StepAssertion]:
    """The `candidates`, which are the lines about the anchor's step, that are its line.

    `is_recompiled`: a later compiler derived them. `is_mixed`: two compilers did, so both wordings may be present.
    """
    if (target := anchor.assertion) is None:
        return []
    old_lines = [target, *anchor.siblings]
    # Pairs every old line with a candidate, most similar first. Lines that are reworded alike keep their order.
    pairs = sorted(
        (-_score_lines(old, new), abs(old_index - new_index), old_index, new_index)
        for old_index, old in enumerate(old_lines)
        for new_index, new in enumerate(candidates)
        if _are_comparable(old, new)
    )
    scores: dict[int, float] = {}
    new_indexes: dict[int, int] = {}
    for negative_score, _, old_index, new_index in pairs:
        if old_index not in new_indexes and new_index not in new_indexes.values():
            new_indexes[old_index], scores[old_index] = new_index, -negative_score
    if is_mixed:
        sibling_indexes = {new_index for old_index, new_index in new_indexes.items() if old_index}
        other_lines = (line for index, line in enumerate(candidates) if index not in sibling_indexes)
        return [
            line
            for line in other_lines
            if _are_comparable(target, line)
            and all(_score_lines(target, line) >= _score_lines(sibling, line) for sibling in anchor.siblings)
        ]
    if 0 not in new_indexes:
        return []
    is_forced = is_recompiled and len(new_indexes) == len(old_lines) == len(candidates)
    return [candidates[new_indexes[0]]] if is_forced or scores[0] >= _MIN_LINE_SIMILARITY else []


def _are_comparable(old: StepAssertion, new: StepAssertion) -> bool:
    if old.path and new.path:
        return old.path == new.path or old.value == new.value
    return not old.path and not new.path


def _score_lines(old: StepAssertion, new: StepAssertion) -> float:
    old_words, new_words = (f"{line.path} {line.value} {line.text}".split() for line in (old, new))
    if old_words == new_words:
        return 3.0
    return SequenceMatcher(None, old_words, new_words).ratio() + bool(set(old.evidence) & set(new.evidence))


def find_line(line_id: str, lines: Sequence[StepAssertion]) -> StepAssertion | None:
    return next((line for line in lines if compute_line_id(line) == line_id), None)
