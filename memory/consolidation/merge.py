"""Merges equivalent procedures of several runs into one compiled memory. No Django."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memory.consolidation.agreement import has_distinct_subjects, has_independent_pair
from memory.consolidation.alignment import align_procedures, get_step_key
from memory.consolidation.identity import build_identity
from memory.procedure import Action, Evidence, Origin, Procedure, Slot, StepAssertion, ValueContext
from trajectories.analysis.language.words import has_only_dictionary_words, split_identifier

_MAX_EVIDENCE = 3
_MAX_PITFALLS = 3
# The minimum fraction of runs that must agree on a field's value for an assertion to be kept.
_MIN_AGREEMENT_RATIO = 0.8

type AssertionGetter = Callable[[Procedure], list[StepAssertion]]


class RunProcedure(Struct):
    """A procedure as distilled from one run."""

    trajectory: str
    procedure: Procedure
    # Source data: the values in the run's messages and arguments.
    source_values: list[str] = msgspec.field(name="used")
    # Runs that share a key are not independent.
    correlation_keys: list[str] = msgspec.field(name="ties")


class CompiledMemory(Struct, kw_only=True):
    """All the data that a note is rendered from."""

    procedure: Procedure
    # Alternative implementations of the step with the same id. Their slots are included in the procedure's.
    variants: list[Action] = []
    # Source data: the context of each value, by slot name and then by run id.
    value_contexts: dict[str, dict[str, ValueContext]] = msgspec.field(default_factory=dict, name="cues")
    # Source data, for the leak detector.
    source_values: list[str] = msgspec.field(default_factory=list, name="old")
    # The allow-list: tool and parameter names, fixed labels, states and constants.
    vocabulary: list[str] = []
    # Tasks for which a curator has excluded the memory.
    not_for: list[str] = []


def compute_signature(procedure: Procedure) -> str:
    """A hash that is equal for procedures of the same job."""
    return hashlib.sha256(msgspec.json.encode(build_identity(procedure), order="sorted")).hexdigest()


def merge_procedures(run_procedures: Sequence[RunProcedure]) -> CompiledMemory:
    """Deterministic: the result depends only on `run_procedures` and their order."""
    alignment = align_procedures([run.procedure for run in run_procedures])
    run_procedures = [
        replace(run, procedure=procedure) for run, procedure in zip(run_procedures, alignment.procedures, strict=True)
    ]
    base = alignment.base
    by_step = _group_items(run_procedures, lambda procedure: procedure.steps, get_step_key)
    by_slot = {
        name: [(run_procedures[index], slot) for index, slot in occurrences]
        for name, occurrences in alignment.slots.items()
    }
    steps = [_merge_step(step, by_step[get_step_key(step)]) for step in alignment.steps]
    variants = [_merge_step(step, by_step[get_step_key(step)]) for step in alignment.variants]
    procedure = replace(
        base,
        steps=steps,
        slots=[_merge_slot(occurrences, steps) for occurrences in by_slot.values()],
        conditions=_merge_assertions(run_procedures, steps, lambda procedure: procedure.conditions),
        verification=_merge_assertions(run_procedures, steps, lambda procedure: procedure.verification),
        pitfalls=_merge_pitfalls(run_procedures, steps),
        vocabulary=alignment.vocabulary,
    )
    value_contexts = {
        name: {run.trajectory: slot.value_context for run, slot in occurrences if slot.value_context}
        for name, occurrences in by_slot.items()
    }
    source_values = sorted({value for run in run_procedures for value in run.source_values})
    return CompiledMemory(
        procedure=procedure,
        variants=variants,
        value_contexts=value_contexts,
        source_values=source_values,
        vocabulary=_build_vocabulary(procedure, variants),
    )


def _select_most_common[T](items: Iterable[T]) -> T:
    return Counter(items).most_common(1)[0][0]


def _group_items[T](
    run_procedures: Sequence[RunProcedure], get_items: Callable[[Procedure], list[T]], get_key: Callable[[T], Any]
) -> dict[Any, list[tuple[RunProcedure, T]]]:
    groups = defaultdict(list)
    for run in run_procedures:
        for item in get_items(run.procedure):
            groups[get_key(item)].append((run, item))
    return groups


def _get_correlation_keys(occurrences: Iterable[tuple[RunProcedure, object]]) -> list[list[str]]:
    return [run.correlation_keys for run, _ in occurrences]


def _release_assertions(
    run_procedures: Sequence[RunProcedure], get_assertions: AssertionGetter
) -> list[tuple[RunProcedure, StepAssertion]]:
    """Each run's assertions, in the withheld form where runs of different subjects agree on that."""

    def get_withheld_key(assertion: StepAssertion) -> tuple[str, ...] | None:
        withheld = assertion.withheld
        return (withheld.step, withheld.path, withheld.error or withheld.text) if withheld else None

    released_keys = {
        key
        for key, occurrences in _group_items(run_procedures, get_assertions, get_withheld_key).items()
        if has_distinct_subjects(_get_correlation_keys(occurrences))
    }
    assertions = []
    for run in run_procedures:
        for assertion in get_assertions(run.procedure):
            if assertion.withheld and get_withheld_key(assertion) in released_keys:
                assertions.append((run, assertion.withheld))
            elif assertion.path or assertion.text:
                assertions.append((run, replace(assertion, withheld=None)))
    return assertions


def _group_assertions(
    run_procedures: Sequence[RunProcedure], get_assertions: AssertionGetter, get_key: Callable[[StepAssertion], Any]
) -> dict[Any, list[tuple[RunProcedure, StepAssertion]]]:
    groups = defaultdict(list)
    for run, assertion in _release_assertions(run_procedures, get_assertions):
        groups[get_key(assertion)].append((run, assertion))
    return groups


def _collect_evidence(occurrences: Sequence[tuple[RunProcedure, Action | StepAssertion]]) -> list[Evidence]:
    return list(dict.fromkeys(evidence for _, item in occurrences for evidence in item.evidence))[:_MAX_EVIDENCE]


def _merge_step(step: Action, occurrences: list[tuple[RunProcedure, Action]]) -> Action:
    loop = next((other.loop for _, other in occurrences if other.loop), "")
    request_text = step.request_text or next((other.request_text for _, other in occurrences if other.request_text), "")
    control = step.control
    if control and control.candidate and not control.picked_by:
        labels_agree = all(other.control and other.control.candidate == control.candidate for _, other in occurrences)
        # An input's label, or that of a control that writes, is an operation's name. Any other may be the user's.
        is_operation = not control.candidate.isascii() and (control.fixed or step.role == "effect")
        is_proven = has_independent_pair if is_operation else has_distinct_subjects
        if labels_agree and is_proven(_get_correlation_keys(occurrences)):
            control = replace(control, label=control.candidate, fixed=True)
    return replace(step, control=control, loop=loop, request_text=request_text, evidence=_collect_evidence(occurrences))


def _merge_slot(occurrences: list[tuple[RunProcedure, Slot]], steps: list[Action]) -> Slot:
    slots = [slot for _, slot in occurrences]
    candidate = slots[0].candidate
    candidates_agree = all(slot.candidate == candidate for slot in slots)
    is_proven = has_independent_pair if all(slot.is_environment for slot in slots) else has_distinct_subjects
    is_constant = candidates_agree and is_proven(_get_correlation_keys(occurrences))
    origin = _select_origin(slots, steps)
    same_origin = [(run, slot) for run, slot in occurrences if slot.origin == origin]
    path = _find_agreed_value(same_origin, lambda slot: slot.withheld_path)
    options = slots[0].options or _find_agreed_value(occurrences, lambda slot: slot.withheld_options)
    return replace(
        slots[0],
        origin=replace(origin, path=path) if path else origin,
        options=options or [],
        withheld_options=[] if options else slots[0].withheld_options,
        withheld_path="",
        value_context=next((slot.value_context for slot in slots if slot.value_context), None),
        is_list=any(slot.is_list for slot in slots),
        source_values=list(dict.fromkeys(text for slot in slots for text in slot.source_values))[:40],
        constant=candidate if is_constant else None,
        candidate=None,
    )


def _find_agreed_value[T](occurrences: list[tuple[RunProcedure, Slot]], get_value: Callable[[Slot], T]) -> T | None:
    """The value that all `occurrences` have, if runs of different subjects are among them."""
    values = [get_value(slot) for _, slot in occurrences]
    is_unanimous = bool(values) and values.count(values[0]) == len(values)
    return values[0] if is_unanimous and has_distinct_subjects(_get_correlation_keys(occurrences)) else None


def _select_origin(slots: list[Slot], steps: list[Action]) -> Origin:
    """The most common lookup origin if at least a third of the runs used one; otherwise the most common other."""
    first_use_index = next((index for index, step in enumerate(steps) if slots[0].name in step.slots), len(steps))
    earlier_step_ids = {step.id for step in steps[:first_use_index]}
    lookup_origins = [slot.origin for slot in slots if slot.origin.step in earlier_step_ids]
    if 3 * len(lookup_origins) >= len(slots):
        return _select_most_common(lookup_origins)
    other_origins = [slot.origin for slot in slots if slot.origin.kind != "step"]
    return _select_most_common(
        [origin for origin in other_origins if origin.kind in ("task", "user")] or other_origins or [Origin("agent")]
    )


def _merge_assertions(
    run_procedures: Sequence[RunProcedure],
    steps: list[Action],
    get_assertions: AssertionGetter,
) -> list[StepAssertion]:
    """Keeps the assertions on which the runs agree. One with a `path` supersedes text-only ones on its step."""
    step_ids = {step.id for step in steps}
    run_counts = Counter(step_id for run in run_procedures for step_id in {step.id for step in run.procedure.steps})
    merged = []
    groups = _group_assertions(run_procedures, get_assertions, lambda item: (item.step, item.path, item.guards))
    for (step, _, guarded_step), occurrences in groups.items():
        majority_content = _select_most_common((assertion.value, assertion.text) for _, assertion in occurrences)
        agreeing = [
            (run, assertion) for run, assertion in occurrences if (assertion.value, assertion.text) == majority_content
        ]
        first = agreeing[0][1]
        is_contradicted = first.path and len(agreeing) < _MIN_AGREEMENT_RATIO * len(occurrences)
        is_in_minority = 2 * len(occurrences) < run_counts[guarded_step or step]
        if not step_ids >= {step, guarded_step or step} or is_contradicted or is_in_minority:
            continue
        if first.allowed or has_distinct_subjects(_get_correlation_keys(agreeing)):
            merged.append(replace(first, allowed=True, evidence=_collect_evidence(agreeing)))
    steps_with_path = {assertion.step for assertion in merged if assertion.path}
    return [assertion for assertion in merged if assertion.path or assertion.step not in steps_with_path]


def _merge_pitfalls(run_procedures: Sequence[RunProcedure], steps: list[Action]) -> list[StepAssertion]:
    step_ids = {step.id for step in steps}
    groups = _group_assertions(
        run_procedures, lambda procedure: procedure.pitfalls, lambda item: (item.step, item.error or item.text)
    )
    recurring = sorted(
        (occurrences for (step, _), occurrences in groups.items() if step in step_ids), key=len, reverse=True
    )
    return [
        replace(occurrences[0][1], evidence=_collect_evidence(occurrences)) for occurrences in recurring[:_MAX_PITFALLS]
    ]


def _build_vocabulary(procedure: Procedure, variants: list[Action]) -> list[str]:
    names = [
        name
        for step in procedure.steps + variants
        for name in [step.tool or "", step.operation, *step.calls.split(", "), *step.args]
    ]
    labels = [step.control.label for step in procedure.steps if step.control and step.control.fixed]
    states = [assertion.value for assertion in procedure.conditions + procedure.verification]
    constants = [str(slot.constant) for slot in procedure.slots if slot.constant is not None]
    paths = [slot.origin.path for slot in procedure.slots] + [
        assertion.path for assertion in procedure.conditions + procedure.verification
    ]
    names += [key for path in paths for key in re.findall(r"[a-z]+(?:_[a-z]+)*\d?", path)]
    names += [
        assertion.path
        for assertion in procedure.conditions + procedure.verification
        if has_only_dictionary_words(assertion.path)
    ]
    options = [option for slot in procedure.slots for option in slot.options]
    return sorted(
        {
            *names,
            *(" ".join(split_identifier(name)) for name in names),
            *labels,
            *states,
            *constants,
            *options,
            *procedure.vocabulary,
        }
    )
