"""Puts each write under the condition of the task's branch that requests it, with that branch's values."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from memory.procedure import Action, Procedure
from reuse.binding.slot_assignment import SlotAssignment, TextRange
from reuse.notes.call_formatting import quote_value
from reuse.notes.plan import add_trigger, rename_placeholders
from reuse.selection.features import get_write_actions
from trajectories.analysis.language.branches import Branch
from trajectories.analysis.language.clauses import ParsedText, Verb, get_name_actions
from trajectories.analysis.language.words import get_content_stems, split_identifier, split_words

# Binds the procedure's slots, ignoring the values in the given ranges.
type BindFunction = Callable[[Sequence[TextRange]], SlotAssignment]


def apply_branches(
    procedure: Procedure,
    assignment: SlotAssignment,
    request: ParsedText,
    branches: list[Branch],
    text_range: TextRange,
    bind: BindFunction,
) -> tuple[Procedure, list[Branch]]:
    """Return the branched procedure and the branches that it serves, and update `assignment` for its slots.

    `text_range` is the part of `request` that `procedure` was selected for.
    """
    local_branches = [branch for branch in branches if branch.start < text_range[1] and text_range[0] < branch.end]
    unconditional_verbs = [
        verb
        for clause in request.clauses
        if text_range[0] <= clause.start < text_range[1] and clause.is_imperative
        for verb in clause.requested_verbs
        if not any(branch.full_start <= clause.words[0].start < branch.end for branch in local_branches)
    ]
    branches_by_step = {
        step.id: _find_step_branches(step, request, local_branches, unconditional_verbs) for step in procedure.effects
    }
    served_branches = [
        branch for branch in local_branches if any(branch in matches for matches in branches_by_step.values())
    ]
    branch_assignments = {
        branch.start: bind([(other.start, other.end) for other in branches if other is not branch])
        for branch in served_branches
    }
    branched = replace(
        procedure,
        steps=[],
        slots=list(procedure.slots),
        conditions=list(procedure.conditions),
        verification=list(procedure.verification),
    )
    for step in procedure.steps:
        step_branches = branches_by_step.get(step.id, [])
        if not step_branches:
            branched.steps.append(step)
            continue
        if step.control and len(step_branches) > 1:  # a click does not carry the values that distinguish branches
            branched.steps.append(add_trigger(step, "the values are those of the task's branch that applies"))
            continue
        for index, branch in enumerate(step_branches):
            names = _rebind_slots(
                step, index, len(step_branches), branched, assignment, branch_assignments[branch.start]
            )
            copy = replace(
                step, id=f"{step.id}:{index}" if index else step.id, args=rename_placeholders(step.args, names)
            )
            branched.steps.append(add_trigger(copy, _describe_conditions(branch)))
            if index:
                branched.conditions += [
                    replace(item, guards=copy.id) for item in procedure.conditions if item.guards == step.id
                ]
                branched.verification += [
                    replace(item, step=copy.id) for item in procedure.verification if item.step == step.id
                ]
    return branched, served_branches


def _rebind_slots(
    step: Action,
    index: int,
    branch_count: int,
    procedure: Procedure,
    assignment: SlotAssignment,
    branch_assignment: SlotAssignment,
) -> dict[str, str]:
    """Give `step` slots of its own for its branch at `index`, in `procedure` and `assignment`. Return the renames."""
    earlier_slots = {name for other in procedure.steps if other.role != "effect" for name in other.slots}
    names = {}
    for slot in [slot for slot in procedure.slots if slot.name in step.slots]:
        value = branch_assignment.values.get(slot.name)
        is_shared = slot.name in earlier_slots or slot.origin.kind == "step"
        if is_shared and value in (None, assignment.values.get(slot.name)):
            continue
        name = names[slot.name] = f"{slot.name}_{index + 1}" if index or is_shared else slot.name
        # A value on which the source runs agree may belong to the one branch that they all took.
        own_slot = replace(slot, name=name, constant=slot.constant if branch_count == 1 else None)
        procedure.slots = [*(other for other in procedure.slots if other.name != name), own_slot]
        _copy_binding(branch_assignment, slot.name, assignment, name)
    return names


def _find_step_branches(
    step: Action, request: ParsedText, branches: list[Branch], unconditional_verbs: list[Verb]
) -> list[Branch]:
    """Return the `branches` that request `step`, or [] if the task requests it unconditionally."""
    actions, name_stems = get_name_actions(step.name), get_content_stems(split_identifier(step.name))
    is_named_by_branch = any(verb.stem in name_stems for branch in branches for verb in branch.verbs)
    if not branches or any(
        verb.stem in name_stems or (verb.actions & actions and not is_named_by_branch) for verb in unconditional_verbs
    ):
        return []
    scores: list[int] = []
    for branch in branches:
        stems = get_content_stems(split_words(request.text[branch.start : branch.end]))
        # A branch with no verb, as in "otherwise 'Nice work'", repeats the verb of the previous one.
        inherited_score = scores[-1] if scores and not branch.verbs and not branch.conditions[-1][1] else 0
        is_negated = bool(branch.verbs) and not get_write_actions(branch.verbs)
        has_same_action = bool(get_write_actions(branch.verbs) & actions)
        has_same_verb = any(verb.stem in name_stems for verb in branch.verbs)
        score = 2 * (has_same_action or has_same_verb) or bool(stems & name_stems)
        scores.append(0 if is_negated else score or inherited_score)
    if best_score := max(scores):
        return [branch for branch, score in zip(branches, scores, strict=True) if score == best_score]
    # The step is one of several that implement a verb, as `suspend` is for "offboard".
    source_stems = get_content_stems(split_words(step.request_text))
    writing_branches = [branch for branch in branches if get_write_actions(branch.verbs)]
    if any(verb.stem in source_stems for verb in unconditional_verbs):
        return []
    matches = [branch for branch in writing_branches if any(verb.stem in source_stems for verb in branch.verbs)]
    return matches or ([] if unconditional_verbs else writing_branches[:1])


def _copy_binding(source: SlotAssignment, name: str, target: SlotAssignment, new_name: str) -> None:
    for source_values, target_values in zip(source, target, strict=True):
        target_values.pop(new_name, None)
        if name in source_values:
            target_values[new_name] = source_values[name]


def _describe_conditions(branch: Branch) -> str:
    return " and ".join(
        f"{quote_value(condition)} {'holds' if expected else 'does not hold'}"
        for condition, expected in branch.conditions
    )
