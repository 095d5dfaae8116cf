"""Aligns the steps and slots of several runs of one job. A step that only some runs took gets a trigger."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from memory.consolidation.decisions import describe_decision_trigger, find_decisions
from memory.consolidation.identity import requires_exact_match
from memory.distil.limits import MAX_STEPS
from memory.procedure import (
    EDIT_OPERATION,
    IDENTIFY,
    PLACEHOLDER,
    Action,
    Procedure,
    Slot,
    StepAssertion,
    format_placeholder,
)
from trajectories.analysis.json_values import map_strings

# Without a bound, the one-off steps of many runs would outnumber the workflow.
_MAX_INSERTED_STEPS = 8

type StepKey = tuple[str, str | None]
# Pairs of a procedure's index and its step or slot.
type Occurrences[T] = list[tuple[int, T]]


class Alignment(NamedTuple):
    # The input, in order, with equal ids for aligned steps.
    procedures: list[Procedure]
    # The most typical one, which determines the order of the steps.
    base: Procedure
    steps: list[Action]
    variants: list[Action]
    # By the name that `steps` and `variants` use. The first occurrence has that name.
    slots: dict[str, Occurrences[Slot]]
    vocabulary: list[str]


def get_step_key(step: Action) -> StepKey:
    return step.id, step.tool if step.id == IDENTIFY else step.operation


def align_procedures(procedures: Sequence[Procedure]) -> Alignment:
    aligned = _align_unique_edits(procedures)
    base_index = _select_base_index(aligned)
    by_step: dict[StepKey, Occurrences[Action]] = defaultdict(list)
    for index in sorted(range(len(aligned)), key=lambda index: index != base_index):
        for step in aligned[index].steps:
            by_step[get_step_key(step)].append((index, step))
    keys = _order_steps(aligned, base_index, by_step)
    variant_keys = [key for key in by_step if key[0] == IDENTIFY]
    representatives = {key: _select_representative(by_step[key]) for key in [*keys, *variant_keys]}
    steps, slots = _align_slots(aligned, base_index, representatives, by_step)
    step_ids = {step_id for step_id, _ in keys}
    decision_ids = {step_id for procedure in aligned for step_id in find_decisions(procedure)}
    for key in keys:
        step = _apply_trigger(steps[key], by_step[key], aligned, decision_ids)
        dependencies = dict.fromkeys(step_id for _, other in by_step[key] for step_id in other.dependencies)
        steps[key] = replace(step, dependencies=[step_id for step_id in dependencies if step_id in step_ids])
    source_indexes = {base_index, *(index for index, _ in representatives.values())}
    return Alignment(
        procedures=aligned,
        base=aligned[base_index],
        steps=[steps[key] for key in keys],
        variants=[steps[key] for key in variant_keys],
        slots=slots,
        vocabulary=sorted({word for index in source_indexes for word in aligned[index].vocabulary}),
    )


def _align_unique_edits(procedures: Sequence[Procedure]) -> list[Procedure]:
    """Align the edits of files that no other run edits, since each is the file that its task is about."""
    run_counts = Counter(step.id for procedure in procedures for step in procedure.steps)
    shared_ids: dict[tuple[str, bool, int], str] = {}
    aligned = []
    for procedure in procedures:
        new_ids, edit_counts = {}, Counter[tuple[str, bool]]()
        for step in procedure.steps:
            if step.calls == EDIT_OPERATION and run_counts[step.id] == 1:
                kind = step.remark, step.is_incidental
                edit_counts[kind] += 1
                new_ids[step.id] = shared_ids.setdefault((*kind, edit_counts[kind]), step.id)
        aligned.append(_rename_steps(procedure, new_ids) if new_ids else procedure)
    return aligned


def _rename_steps(procedure: Procedure, new_ids: dict[str, str]) -> Procedure:
    def rename_assertions(assertions: list[StepAssertion]) -> list[StepAssertion]:
        return [replace(item, step=new_ids.get(item.step, item.step)) for item in assertions]

    return replace(
        procedure,
        steps=[replace(step, id=new_ids.get(step.id, step.id)) for step in procedure.steps],
        verification=rename_assertions(procedure.verification),
        pitfalls=rename_assertions(procedure.pitfalls),
    )


def _select_base_index(procedures: list[Procedure]) -> int:
    sequences = [tuple(step.id for step in procedure.steps if step.id != IDENTIFY) for procedure in procedures]
    sequence_counts = Counter(sequences)
    run_counts = Counter(step_id for sequence in sequences for step_id in sequence)

    def score_procedure(index: int) -> tuple[int, int, bool]:
        typicality = sum(2 * run_counts[step_id] - len(procedures) for step_id in sequences[index])
        has_identification = len(sequences[index]) < len(procedures[index].steps)
        return sequence_counts[sequences[index]], typicality, has_identification

    return max(range(len(procedures)), key=score_procedure)


def _order_steps(
    procedures: list[Procedure], base_index: int, by_step: dict[StepKey, Occurrences[Action]]
) -> list[StepKey]:
    """The steps of the base, with those of other runs inserted where their runs took them."""
    keys = list(map(get_step_key, procedures[base_index].steps))
    if any(map(requires_exact_match, procedures)):
        return keys
    base_ids = {step_id for step_id, _ in keys}
    candidates = {
        key: occurrences
        for key, occurrences in by_step.items()
        if key[0] not in base_ids
        and occurrences[0][1].tool
        and (occurrences[0][1].role in ("effect", "setup") or 3 * len(occurrences) >= len(procedures))
    }
    ranked = sorted(candidates, key=lambda key: (candidates[key][0][1].is_incidental, -len(candidates[key])))
    pending = set(ranked[: max(0, min(_MAX_INSERTED_STEPS, MAX_STEPS - len(keys)))])
    for procedure in procedures:
        position = 0
        for step in procedure.steps:
            key = get_step_key(step)
            if key in pending and all(step.id != step_id for step_id, _ in keys):
                keys.insert(position, key)
            # A step follows every step that preceded it in its own run.
            position = max([position, *(index + 1 for index, (step_id, _) in enumerate(keys) if step_id == step.id)])
    return keys


def _erase_slot_names(step: Action) -> str:
    return PLACEHOLDER.sub("", repr((step.tool, step.args)))


def _select_representative(occurrences: Occurrences[Action]) -> tuple[int, Action]:
    """The first occurrence with the most common spelling. An editor's call is preferred to a shell redirection."""
    spelling_counts = Counter(_erase_slot_names(step) for _, step in occurrences)
    return max(
        occurrences,
        key=lambda pair: (pair[1].language != "shell", spelling_counts[_erase_slot_names(pair[1])]),
    )


def _locate_slots(step: Action, slots: dict[str, Slot]) -> dict[tuple[str, int], Slot]:
    """Key the slots of `step` by their parameter, or within code by their description, and an occurrence number."""
    uses = step.slot_paths
    if step.control:
        uses += [("picked_by", step.control.picked_by), ("element", step.control.slot)]
    locations, label_counts = {}, Counter[str]()
    for path, name in uses:
        if slot := slots.get(name):
            label = slot.description if step.calls or step.language else path
            label_counts[label] += 1
            locations[label, label_counts[label]] = slot
    return locations


def _align_slots(
    procedures: list[Procedure],
    base_index: int,
    representatives: dict[StepKey, tuple[int, Action]],
    by_step: dict[StepKey, Occurrences[Action]],
) -> tuple[dict[StepKey, Action], dict[str, Occurrences[Slot]]]:
    """Group the slots that fill the same location in aligned steps, since each run names its slots independently."""
    slots_by_run = [{slot.name: slot for slot in procedure.slots} for procedure in procedures]
    groups = {name: {base_index: slot} for name, slot in slots_by_run[base_index].items()}
    merged_names = {(base_index, name): name for name in groups}
    steps = {}
    for key, (source_index, step) in sorted(representatives.items(), key=lambda item: item[1][0] != base_index):
        locations_by_run = {index: _locate_slots(other, slots_by_run[index]) for index, other in by_step[key]}
        new_names = {}
        for location, slot in locations_by_run[source_index].items():
            peers = {index: found[location] for index, found in locations_by_run.items() if location in found}
            known_names = (
                merged_names.get((index, peer.name)) for index, peer in [(source_index, slot), *peers.items()]
            )
            name = next(filter(None, known_names), "") or _choose_unused_name(slot, groups)
            new_names[slot.name] = name
            group = groups.setdefault(name, {source_index: replace(slot, name=name)})
            for index, peer in peers.items():
                group.setdefault(index, peer)
                merged_names.setdefault((index, peer.name), name)
        steps[key] = _rename_slots(step, new_names)
    if requires_exact_match(procedures[base_index]):
        for name, group in groups.items():
            group |= {index: slots[name] for index, slots in enumerate(slots_by_run) if name in slots}
    return steps, {name: list(group.items()) for name, group in groups.items()}


def _choose_unused_name(slot: Slot, used_names: dict[str, Any]) -> str:
    if slot.name not in used_names:
        return slot.name
    prefix = slot.description.replace(" ", "_") or slot.name
    return next(name for number in count(2) if (name := f"{prefix}_{number}") not in used_names)


def _rename_slots(step: Action, new_names: dict[str, str]) -> Action:
    def rename_placeholders(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: format_placeholder(new_names.get(match[1], match[1])), text)

    return replace(step, args=map_strings(step.args, rename_placeholders))


def _apply_trigger(
    step: Action, occurrences: Occurrences[Action], procedures: list[Procedure], decision_ids: set[str]
) -> Action:
    if step.role in ("identify", "confirm"):
        return step
    others = [other for _, other in occurrences]
    is_shared = len({index for index, _ in occurrences}) == len(procedures)
    needs_consent = any(other.needs_consent for other in others)
    triggers = [other.trigger for other in others if other.trigger]
    if is_shared and len(triggers) < len(others) and not needs_consent:
        triggers = []
    if step.id in decision_ids:
        triggers = triggers or [describe_decision_trigger(step)]
    elif not is_shared and not any(map(requires_exact_match, procedures)):
        triggers = triggers or [other.fallback_trigger for other in others if other.fallback_trigger]
        source_index, source_step = occurrences[0]
        source = procedures[source_index]
        earlier_steps = source.steps[: source.steps.index(source_step)]
        triggers = triggers or [_describe_trigger(source_step, earlier_steps, source)]
        needs_consent |= step.role == "effect" and any(other.role == "confirm" for other in earlier_steps[-1:])
    return replace(
        step,
        trigger=Counter(triggers).most_common(1)[0][0] if triggers else "",
        fallback_trigger="",
        needs_consent=needs_consent,
        is_incidental=all(other.is_incidental for other in others),
    )


def _describe_trigger(step: Action, earlier_steps: list[Action], procedure: Procedure) -> str:
    if step.unblocks:
        return f"{step.unblocks} is refused without it"
    if supplied_slots := [slot.description for slot in procedure.slots if slot.origin.step == step.id]:
        return f"you do not have the {' and '.join(dict.fromkeys(supplied_slots[:2]))} yet"
    if step.role == "setup":
        return "a later step requires it"
    if step.role != "effect":
        return "this check applies to the task"
    earlier_reads = [other for other in earlier_steps if other.role == "read" and other.name]
    if earlier_reads and not step.request_text:
        return f"the result of {earlier_reads[-1].name} calls for it"
    return "the task asks for it"
