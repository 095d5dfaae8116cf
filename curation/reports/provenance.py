"""Locates the source of each binding's value in one of a memory's runs. Unlike a note, it shows source values."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from memory.consolidation.merge import RunProcedure
from memory.distil.origins import list_spellings
from memory.models import Contribution
from memory.procedure import Procedure, Slot
from trajectories.analysis.language.words import find_whole_value
from trajectories.run import Call, Run

MAX_STEPS = 40
_TASK_POSITION, _OBSERVATION_POSITION = -1, 0
_MAX_SEARCH_LENGTH = 300_000
_MAX_OCCURRENCES = 50
_MAX_VALUES_PER_SLOT = 3
# The number of characters shown of a text without highlights, and on each side of a highlight.
_PREFIX_LENGTH, _CONTEXT_LENGTH = 110, 90


class ExcerptSegment(NamedTuple):
    text: str
    # The space-separated names of the slots that have this value. Empty if the segment is not highlighted.
    slots: str = ""


class RunExcerpt(NamedTuple):
    """An excerpt of the task, the first observation or a step. `origin_of` names the slots sourced from it."""

    step: int | None
    label: str
    arguments: list[ExcerptSegment]
    text: list[ExcerptSegment]
    origin_of: str
    is_call: bool = False


class StepSequence(NamedTuple):
    """A sequence of step names, the number of sampled runs that followed it, and the id of one such run."""

    steps: tuple[str, ...]
    runs: int
    example: int


def count_step_sequences(sample: Sequence[Contribution]) -> list[StepSequence]:
    steps_by_run = {
        contribution.trajectory_id: _get_step_names(contribution.run_procedure.procedure) for contribution in sample
    }
    examples = {steps: run_id for run_id, steps in reversed(steps_by_run.items())}
    return [
        StepSequence(steps, run_count, examples[steps])
        for steps, run_count in Counter(steps_by_run.values()).most_common()
    ]


def _get_step_names(procedure: Procedure) -> tuple[str, ...]:
    return tuple(step.name or step.tool or "the user" for step in procedure.steps)


def select_most_typical(sample: Sequence[Contribution], procedure: Procedure) -> Contribution:
    """The contribution with the most slots whose origin equals the one in `procedure`."""
    expected_origins = {(slot.name, slot.origin) for slot in procedure.slots}
    return max(
        sample,
        key=lambda contribution: sum(
            (slot.name, slot.origin) in expected_origins for slot in contribution.run_procedure.procedure.slots
        ),
    )


def build_excerpts(run: Run, run_procedure: RunProcedure) -> list[RunExcerpt]:
    """Excerpts of the procedure's steps and of the sources of its values, in run order."""
    procedure = run_procedure.procedure
    steps = [step for step in procedure.steps[:MAX_STEPS] if step.evidence]
    step_numbers = {step.id: step.evidence[0].step for step in steps}
    slots = {slot.name: slot for slot in procedure.slots}
    argument_slots = {step_numbers[step.id]: [slots[name] for name in step.slots if name in slots] for step in steps}
    origin_slots: dict[int, list[Slot]] = {_TASK_POSITION: []}
    for slot in {slot.name: slot for step_slots in argument_slots.values() for slot in step_slots}.values():
        if (position := _find_origin_position(run, slot, step_numbers)) is not None:
            origin_slots.setdefault(position, []).append(slot)
    positions = sorted(position for position in {*origin_slots, *argument_slots} if position <= len(run.steps))
    return [
        _build_excerpt(run, position, origin_slots.get(position, []), argument_slots.get(position, []))
        for position in positions
    ]


def _find_origin_position(run: Run, slot: Slot, step_numbers: dict[str, int]) -> int | None:
    if slot.origin.kind == "step":
        return step_numbers.get(slot.origin.step)
    if slot.origin.kind != "user":
        return {"task": _TASK_POSITION, "observation": _OBSERVATION_POSITION}.get(slot.origin.kind)
    messages = ((number, step) for number, step in enumerate(run.steps, 1) if not isinstance(step, Call))
    user_turns = ((number, step.text) for number, step in messages if step.role == "user")
    return next(
        (number for number, text in islice(user_turns, _MAX_OCCURRENCES) if _find_value_spans(text, slot)), None
    )


def _build_excerpt(run: Run, position: int, origin_slots: list[Slot], argument_slots: list[Slot]) -> RunExcerpt:
    slot_names = " ".join(slot.name for slot in origin_slots)
    if position <= _OBSERVATION_POSITION:
        label, text = ("Task", run.task) if position == _TASK_POSITION else ("First observation", run.observation)
        return RunExcerpt(None, label, [], _highlight_values(text, origin_slots), slot_names)
    step = run.steps[position - 1]
    if not isinstance(step, Call):
        return RunExcerpt(position, step.role.capitalize(), [], _highlight_values(step.text, origin_slots), slot_names)
    arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in step.args.items())
    return RunExcerpt(
        position,
        step.tool,
        _highlight_values(arguments, argument_slots),
        _highlight_values(step.result or "", origin_slots),
        slot_names,
        is_call=True,
    )


def _highlight_values(text: str, slots: Iterable[Slot]) -> list[ExcerptSegment]:
    """Splits `text` into the values of `slots` and their shortened context."""
    if not text:
        return []
    segments: list[ExcerptSegment] = []
    offset = 0
    for (start, end), name in sorted((span, slot.name) for slot in slots for span in _find_value_spans(text, slot)):
        if start < offset:  # Overlapping values share one segment.
            segments[-1] = ExcerptSegment(segments[-1].text + text[offset:end], f"{segments[-1].slots} {name}")
        else:
            segments += [
                ExcerptSegment(_elide_middle(text[offset:start], _CONTEXT_LENGTH, _CONTEXT_LENGTH)),
                ExcerptSegment(text[start:end], name),
            ]
        offset = max(offset, end)
    tail = _elide_middle(text[offset:], _CONTEXT_LENGTH if offset else _PREFIX_LENGTH, 0)
    return [*segments, ExcerptSegment(tail)]


def _elide_middle(text: str, head_length: int, tail_length: int) -> str:
    if len(text) <= head_length + tail_length + 20:
        return text
    return f"{text[:head_length]} … {text[len(text) - tail_length :]}"


def _find_value_spans(text: str, slot: Slot) -> list[tuple[int, int]]:
    """A value may also occur by coincidence, so an occurrence that follows its field name is preferred."""
    # Offsets must be preserved, so this avoids `normalize_text` and "İ", whose lower case has two code points.
    lowered = text[:_MAX_SEARCH_LENGTH].replace("İ", "i").lower()
    field = slot.origin.path.rpartition(".")[2].strip('[]*"').lower()
    value_spans = []
    for value in [
        *slot.source_values[:_MAX_VALUES_PER_SLOT],
        *([slot.value_context.text] if slot.value_context else []),
    ]:
        forms = dict.fromkeys([value.lower(), *list_spellings(value), json.dumps(value)[1:-1].lower()])
        spans = [span for form in forms for span in islice(_iter_occurrences(lowered, form), _MAX_OCCURRENCES)]
        labelled_spans = [
            span for span in spans if field and field in lowered[max(span[0] - len(field) - 8, 0) : span[0]]
        ]
        value_spans += (labelled_spans or spans)[:1]
    return list(dict.fromkeys(value_spans))


def _iter_occurrences(text: str, value: str) -> Iterator[tuple[int, int]]:
    start = find_whole_value(text, value)
    while start >= 0:
        yield start, start + len(value)
        start = find_whole_value(text, value, start + 1)
