"""Binds the selected memories to the task and merges them into one plan, deduplicating shared steps."""

from collections.abc import Container, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from memory.consolidation.merge import CompiledMemory
from memory.distil.limits import MAX_STEPS
from memory.procedure import IDENTIFY, Action, Procedure, Slot, StepAssertion, ValueContext, format_placeholder
from reuse.binding.slot_assignment import SlotAssignment, SlotBinder
from reuse.notes.branch_steps import apply_branches
from reuse.notes.excluded_steps import StepExcluder, remove_from_title
from reuse.notes.plan import WARNING_PREFIX, NotePlan, rename_placeholders, substitute_placeholders
from reuse.selection.features import get_write_actions
from reuse.selection.selector import Candidate
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.branches import find_branches
from trajectories.analysis.language.clauses import ParsedText, find_tool_verb, parse_text
from trajectories.analysis.language.lexicon import ORDERING_ANTONYMS
from trajectories.analysis.language.words import get_content_stems, split_identifier, split_words

# Beyond this, a step lists its values instead of being repeated, where that form is exact.
_MAX_REPETITIONS = 5
_ITEM_LOOP = "items"


class SelectedMemory(NamedTuple):
    candidate: Candidate
    compiled: CompiledMemory


def compose_plan(
    request: ParsedText,
    selected: Sequence[SelectedMemory],
    related_memories: Sequence[CompiledMemory],
    tools: frozenset[str] | None,
) -> NotePlan:
    """`related_memories` are other candidates, which may provide alternative user identification steps."""
    binder = SlotBinder(request)
    excluder, branches = StepExcluder(request), find_branches(request)
    unserved_branches = [branch for branch in branches if get_write_actions(branch.verbs)]
    plan = NotePlan()
    if len(selected) > 1 and not any(
        memory.candidate.hit.indexed_request.procedure_features.effects_requested for memory in selected
    ):
        # Order branches as the runs tried them, with the agent's steps before the user's.
        selected = sorted(
            selected,
            key=lambda memory: [
                (write_step.by_user, write_step.evidence[0].step) for write_step in memory.compiled.procedure.effects
            ],
        )
    for candidate, compiled in selected:
        procedure = compiled.procedure
        indexed_request = candidate.hit.indexed_request
        features = indexed_request.procedure_features
        contexts = _get_value_contexts(compiled, features.trajectory)
        identity_slots = {name for step in compiled.variants for name in step.slots}
        element_slots = {step.control.slot for step in procedure.steps if step.control}
        slots = [slot for slot in procedure.slots if slot.name not in identity_slots | element_slots]
        source_stems = get_content_stems(
            word
            for slot_contexts in contexts.values()
            for context in slot_contexts[:1]
            for word in split_words(context.text)
        )
        request_stems = {term.stem for term in indexed_request.embedding.normalized_text.terms}
        known_stems = (request_stems - source_stems) | features.vocabulary
        text_range = (candidate.start, candidate.end)
        bind = partial(binder.bind_slots, slots, procedure.steps, contexts, text_range, known_stems)
        assignment = bind(())
        if procedure.dialogue and not features.effects_requested:  # only other users requested these steps
            procedure = replace(procedure, steps=[replace(step, request_text="") for step in procedure.steps])
        if plan.steps and not any(step.role == "identify" for step in plan.steps):
            procedure = replace(procedure, steps=[step for step in procedure.steps if step.id != IDENTIFY])
        elif compiled.variants:
            plan.identification_tools |= {
                step.tool or ""
                for related in [compiled, *related_memories]
                for step in related.variants
                if not step.operation
            }
            procedure = _apply_best_variant(procedure, [compiled, *related_memories], binder, assignment, tools)
        procedure = _add_antonym_warnings(_drop_unrequested_writes(procedure, request, assignment), request)
        remaining_steps, excluded_steps = excluder.apply_exclusions(procedure)
        plan.excluded_steps += excluded_steps
        if procedure.effects and all(step.role != "effect" for step in remaining_steps):
            continue
        procedure = _prune_reads(procedure, remaining_steps, {})
        procedure = remove_from_title(procedure, [step for step, _ in excluded_steps])
        assignment.values.update({name: [False] for name in excluder.find_disabled_flags(procedure)})
        if branches:
            procedure, served_branches = apply_branches(procedure, assignment, request, branches, text_range, bind)
            unserved_branches = [branch for branch in unserved_branches if branch not in served_branches]
        was_added = _add_procedure(plan, _drop_unneeded_reads(procedure, assignment), assignment)
        if was_added and procedure.title not in plan.titles:
            plan.titles.append(procedure.title)
    plan.uncovered = [branch.text for branch in unserved_branches]
    plan.run_count = _count_distinct_runs(selected)
    return plan


def _count_distinct_runs(selected: Sequence[SelectedMemory]) -> int:
    """Return a lower bound, since one run may contribute to several memories and each cites only some of its runs."""
    run_ids: set[str] = set()
    for candidate, compiled in selected:
        run_ids.add(candidate.hit.indexed_request.procedure_features.trajectory)
        run_ids.update(evidence.trajectory for step in compiled.procedure.steps for evidence in step.evidence)
        run_ids.update(run_id for contexts in compiled.value_contexts.values() for run_id in contexts)
    return max(len(run_ids), *(memory.candidate.hit.runs for memory in selected))


def _get_value_contexts(compiled: CompiledMemory, nearest_run_id: str) -> dict[str, list[ValueContext]]:
    """Return each slot's value contexts, with the context from `nearest_run_id` first."""
    return {
        name: [contexts[run] for run in sorted(contexts, key=lambda run: run != nearest_run_id)]
        for name, contexts in compiled.value_contexts.items()
    }


def _apply_best_variant(
    procedure: Procedure,
    memories: Sequence[CompiledMemory],
    binder: SlotBinder,
    assignment: SlotAssignment,
    tools: frozenset[str] | None,
) -> Procedure:
    """Prepend the user identification variant with the largest fraction of slots that the task can bind."""
    downstream = {step.name for step in procedure.steps if step.role == "read"}
    variants: dict[str, tuple[float, Action, list[Slot], SlotAssignment]] = {}
    for compiled in memories:
        is_related = compiled is memories[0] or any(step.name in downstream for step in compiled.procedure.steps)
        for step in compiled.variants if is_related else []:
            if step.name not in variants and (tools is None or step.tool in tools):
                slots = [slot for slot in compiled.procedure.slots if slot.name in step.slots]
                variant_assignment = binder.bind_slots(slots, [step], _get_value_contexts(compiled, ""), None)
                variants[step.name] = (
                    len(variant_assignment.values) / max(1, len(slots)),
                    step,
                    slots,
                    variant_assignment,
                )
    others = [step for step in procedure.steps if step.id != IDENTIFY]
    if not variants:
        return replace(procedure, steps=others)
    bound_fraction, step, slots, variant_assignment = max(
        variants.values(), key=lambda variant: (variant[0], -len(variant[2]))
    )
    assignment.values.update(variant_assignment.values)
    if bound_fraction < 1 and len(variants) > 1:
        alternatives = " / ".join(
            " and ".join(variant[1].args) for variant in variants.values() if variant[1] is not step
        )
        step = replace(
            step,
            remark=f"or identify the user by {alternatives}",
        )
    return replace(procedure, steps=[step, *others], slots=[*procedure.slots, *slots])


def _drop_unrequested_writes(procedure: Procedure, request: ParsedText, assignment: SlotAssignment) -> Procedure:
    """If `procedure` served several requests, drop the writes that `request` does not ask for."""
    if len({step.request_text for step in procedure.effects if step.request_text}) < 2:
        return procedure
    requested_actions = get_write_actions(request.verbs)
    request_stems = get_content_stems(word.text for word in request.words)
    # Different wording does not imply fewer requested writes, but a shorter request does.
    is_shorter = len(request_stems) < 0.75 * len(get_content_stems(split_words(procedure.request_text)))
    dropped = set()
    for step in procedure.effects:
        verb = find_tool_verb(step.name)
        step_actions = get_write_actions([verb] if verb else [])
        others = [other for other in procedure.effects if other.name != step.name]
        topic = get_content_stems(split_identifier(step.name)) - get_content_stems(
            word for other in others for word in split_identifier(other.name)
        )
        own_bound_slots = (set(step.slots) & assignment.values.keys()) - {
            name for other in others for name in other.slots
        }
        is_requested = (
            requested_actions & (step_actions | get_write_actions(parse_text(step.request_text).verbs[:1]))
            or topic & request_stems
            or own_bound_slots
        )
        # The commands of a chore and the actions on a page are never separate requests.
        if is_shorter and step.request_text and not (step.control or step.calls or is_requested):
            dropped.add(step.id)
    remaining_steps = [step for step in procedure.steps if step.id not in dropped]
    return (
        _prune_reads(procedure, remaining_steps, {})
        if any(step.role == "effect" for step in remaining_steps)
        else procedure
    )


def _add_antonym_warnings(procedure: Procedure, request: ParsedText) -> Procedure:
    """Warn if `request` uses an antonym of the source task, since code keeps its comparisons and sort order."""
    source_words, task_words = set(split_words(procedure.request_text)), {word.text for word in request.words}
    code_steps = [step for step in procedure.steps if step.calls and step.role != "answer"]
    warnings = [
        StepAssertion(
            step=code_steps[-1].id,
            text=(
                f'{WARNING_PREFIX} "{antonym}", and the code shown is for the opposite: '
                "reverse its test, order or sign."
            ),
            evidence=code_steps[-1].evidence,
        )
        for source_word, antonym in ORDERING_ANTONYMS
        if code_steps and source_word in source_words - task_words and antonym in task_words - source_words
    ]
    return replace(procedure, verification=[*warnings, *procedure.verification])


def _drop_unneeded_reads(procedure: Procedure, assignment: SlotAssignment) -> Procedure:
    return _prune_reads(procedure, procedure.steps, assignment.values)


def _prune_reads(procedure: Procedure, remaining_steps: list[Action], bound_slots: Container[str]) -> Procedure:
    """Drop each read that was needed only by removed steps or for `bound_slots`."""
    origins = {slot.name: slot.origin.step for slot in procedure.slots}

    def find_dependencies(steps: Sequence[Action], bound_slots: Container[str]) -> set[str]:
        guards = {
            assertion.step for assertion in procedure.conditions if assertion.guards in {step.id for step in steps}
        }
        value_sources = {origins[name] for step in steps for name in step.slots if name not in bound_slots}
        return guards | value_sources | {dependency for step in steps for dependency in step.dependencies}

    needed_before = find_dependencies(procedure.steps, {})
    while unneeded := {step.id for step in remaining_steps if step.role == "read" and not step.control} & (
        needed_before - find_dependencies(remaining_steps, bound_slots)
    ):
        remaining_steps = [step for step in remaining_steps if step.id not in unneeded]
    return replace(procedure, steps=remaining_steps)


def _add_procedure(plan: NotePlan, procedure: Procedure, assignment: SlotAssignment) -> bool:
    """Append `procedure` once, or once per item if the task lists several values for a scalar slot."""
    slots = {slot.name: slot for slot in procedure.slots}
    used = {name for step in procedure.steps for name in step.slots}
    list_slots = [
        name for name, items in assignment.values.items() if len(items) > 1 and not slots[name].is_list and name in used
    ]
    is_browser = any(step.control for step in procedure.steps)
    repetitions = len(assignment.values[list_slots[0]]) if list_slots and not is_browser else 1
    if repetitions > _MAX_REPETITIONS and len(list_slots) == 1 and not _is_inside_text(list_slots[0], procedure):
        repetitions = 1
    elif repetitions > _MAX_REPETITIONS and repetitions * len(procedure.steps) > MAX_STEPS:
        # The slots stay placeholders, in a loop over the task's items.
        procedure = replace(procedure, steps=[replace(step, loop=_ITEM_LOOP) for step in procedure.steps])
        scalar_values = {name: items for name, items in assignment.values.items() if name not in list_slots}
        assignment, repetitions = assignment._replace(values=scalar_values), 1
    added = False
    for index in range(repetitions):
        values: dict[str, object] = {}
        for name, items in assignment.values.items():
            if name in slots:
                has_item_per_repetition = len(items) == repetitions
                stays_list = slots[name].is_list or (len(items) > 1 and not has_item_per_repetition)
                values[name] = items if stays_list else items[min(index, len(items) - 1)]
        constants = {slot.name: slot.constant for slot in procedure.slots if slot.constant is not None}
        added |= _ProcedureAppender(plan, procedure, constants | values, assignment.ambiguous_values).append_to_plan()
    return added


def _is_inside_text(slot_name: str, procedure: Procedure) -> bool:
    """Whether a placeholder of `slot_name` is part of a longer string, where a list would become one joined value."""
    placeholder = format_placeholder(slot_name)
    leaves = iter_leaves([step.args for step in procedure.steps])
    return any(isinstance(leaf, str) and leaf != placeholder and placeholder in leaf for leaf in leaves)


class _ProcedureAppender:
    def __init__(
        self, plan: NotePlan, procedure: Procedure, values: dict[str, object], ambiguous_values: dict[str, list[str]]
    ) -> None:
        self.plan, self.procedure, self.values, self.ambiguous_values = plan, procedure, values, ambiguous_values
        self.slots = {slot.name: slot for slot in procedure.slots}
        self.existing_steps = list(plan.steps)
        self.step_id_map: dict[str, str] = {}
        self.slot_name_map: dict[str, str] = {}

    def append_to_plan(self) -> bool:
        if self._is_redundant():
            return False
        for step in self.procedure.steps:
            self._add_step(step)
        for kind in ("conditions", "verification", "pitfalls"):
            assertions: list[StepAssertion] = getattr(self.plan, kind)
            for assertion in getattr(self.procedure, kind):
                has_guarded_step = not assertion.guards or assertion.guards in self.step_id_map
                if assertion.step in self.step_id_map and has_guarded_step:
                    remapped = replace(
                        assertion,
                        step=self.step_id_map[assertion.step],
                        guards=self.step_id_map.get(assertion.guards, ""),
                    )
                    if all(replace(other, evidence=remapped.evidence) != remapped for other in assertions):
                        assertions.append(remapped)
        return True

    def _is_redundant(self) -> bool:
        """Whether the plan already contains the procedure's main steps with the same values."""
        main_steps = self.procedure.effects or self.procedure.steps
        return all(
            any(
                (other.tool, other.name, other.trigger) == (step.tool, step.name, step.trigger)
                and all(
                    self.values[name] in [self.plan.values.get(n) for n in other.slots]
                    for name in step.slots
                    if name in self.values
                )
                for other in self.existing_steps
            )
            for step in main_steps
        )

    def _add_step(self, step: Action) -> None:
        duplicate = next((other for other in self.existing_steps if self._is_duplicate_read(step, other)), None)
        if duplicate:
            self.step_id_map[step.id] = duplicate.id
            self.slot_name_map |= dict(zip(step.slots, duplicate.slots, strict=True))
            return
        for name in step.slots:
            if name not in self.slot_name_map:
                self._add_slot(self.slots[name])
        self.step_id_map[step.id] = f"{step.id}.{len(self.plan.steps)}"
        control = step.control and replace(
            step.control,
            slot=self.slot_name_map.get(step.control.slot, ""),
            picked_by=self.slot_name_map.get(step.control.picked_by, ""),
        )
        dependencies = [
            self.step_id_map[dependency] for dependency in step.dependencies if dependency in self.step_id_map
        ]
        has_scalar_value = any(name in self.values and not isinstance(self.values[name], list) for name in step.slots)
        loop = (
            ""
            if has_scalar_value and not step.control and step.loop != _ITEM_LOOP
            else step.loop and f"{step.loop}.{len(self.existing_steps)}"
        )
        self.plan.steps.append(
            replace(
                step,
                id=self.step_id_map[step.id],
                args=rename_placeholders(step.args, self.slot_name_map),
                control=control,
                dependencies=dependencies,
                loop=loop,
            )
        )

    def _is_duplicate_read(self, step: Action, other: Action) -> bool:
        """Whether `step` and `other` read the same record with the same tool and operation."""
        if step.role not in ("identify", "read") or step.control:
            return False
        if (step.tool, step.operation) != (other.tool, other.operation) or len(step.slots) != len(other.slots):
            return False
        name_map = dict(zip(step.slots, other.slots, strict=True))
        args = substitute_placeholders(rename_placeholders(step.args, name_map), self.plan.values)
        if args != substitute_placeholders(other.args, self.plan.values):
            return False
        for name, other_name in name_map.items():
            origin, other_origin = self.slots[name].origin, self.plan.slots[other_name].origin
            if self.values.get(name) != self.plan.values.get(other_name):
                return False
            has_same_step = self.step_id_map.get(origin.step, "") == other_origin.step
            has_same_scalar_path = origin.path == other_origin.path and "[]" not in origin.path
            if name not in self.values and not (has_same_step and has_same_scalar_path):
                return False
        return True

    def _add_slot(self, slot: Slot) -> None:
        name = next(
            name for n in count(1) if (name := f"{slot.name}_{n}" if n > 1 else slot.name) not in self.plan.slots
        )
        self.slot_name_map[slot.name] = name
        origin = replace(slot.origin, step=self.step_id_map.get(slot.origin.step, ""))
        self.plan.slots[name] = replace(
            slot,
            name=name,
            origin=origin if origin.step or origin.kind != "step" else replace(origin, kind="user", path=""),
        )
        if slot.name in self.values:
            self.plan.values[name] = self.values[slot.name]
        elif self.ambiguous_values.get(slot.name):
            self.plan.ambiguous_values[name] = self.ambiguous_values[slot.name]
