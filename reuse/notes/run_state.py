"""Adjusts a plan to the run's observation and previous steps."""

from itertools import zip_longest

from msgspec.structs import replace

from memory.distil.browser.page_trees import PageTree, is_page
from memory.distil.procedure_builder import extract_scalars
from memory.distil.result_fields import ResultField, matches_path, parse_result
from memory.embeddings.representation import get_operation_arguments
from memory.procedure import Action, Origin
from reuse.notes.plan import NotePlan
from trajectories.analysis.language.words import normalize_text
from trajectories.analysis.operations import decode_arguments, find_operation, matches_operation
from trajectories.redaction import MARKER
from trajectories.run import Call, Step


def _get_unique_value(result_fields: list[ResultField], path: str) -> str | None:
    """Return the value at `path`, or else under the last key of `path`. Return None unless it is unique."""
    key = path.rpartition(".")[2]
    values = {field.text for field in result_fields if matches_path(path, field.path)} or {
        field.text for field in result_fields if field.key == key
    }
    return values.pop() if len(values) == 1 else None


def _parse_all_fields(result: str) -> list[ResultField]:
    """Return [] if `result` has too many fields, since a value that is unique among the first may not be."""
    fields, is_complete = parse_result(result)
    return fields if is_complete else []


def apply_observation(plan: NotePlan, observation: str) -> bool:
    """Bind slots from `observation`. Return False if it contradicts a condition."""
    if is_page(observation):
        _bind_first_control(plan, PageTree(observation))
        return True
    observed_fields = _parse_all_fields(observation)
    for slot in plan.get_unbound_slots():
        key = slot.origin.path if slot.origin.kind == "observation" else slot.description.replace(" ", "_")
        if not key or slot.is_list or slot.origin.kind in ("computed", "agent"):
            continue
        if value := _get_unique_value(observed_fields, key):
            plan.values[slot.name] = value
            plan.observed_slots.add(slot.name)
    # With several writes, the observed record cannot be attributed to one of them.
    has_single_write = sum(step.role == "effect" for step in plan.steps) == 1
    comparisons = [
        (_get_unique_value(observed_fields, condition.path), condition.value)
        for condition in plan.conditions
        if condition.path and has_single_write
    ]
    return all(value is None or normalize_text(value) == normalize_text(expected) for value, expected in comparisons)


def _bind_first_control(plan: NotePlan, page: PageTree) -> None:
    control = plan.steps[0].control
    if control and control.fixed and control.label:
        matches = [
            element for element in page.find_elements(control.role) if element.label == control.label and element.id
        ]
        if len(matches) == 1:
            plan.values[control.slot] = matches[0].id
            plan.observed_slots.add(control.slot)


def skip_completed_steps(plan: NotePlan, previous_steps: list[Step]) -> None:
    """Remove the steps that `previous_steps` completed, and bind slots from their results."""
    calls = [step for step in previous_steps if isinstance(step, Call) and not step.error and step.result is not None]
    position = 0
    for step in list(plan.steps):
        # Browser steps share the same tools, so only their order distinguishes them.
        index = next(
            (i for i in range(position if step.control else 0, len(calls)) if _matches_call(plan, step, calls[i])), None
        )
        if index is None:
            if step.control:
                break
            continue
        position = index + 1 if step.control else 0
        call = calls[index] if step.control else calls.pop(index)
        _bind_from_result(plan, step, call)
        is_repeated_read = step.loop and step.role == "read" and not step.control
        # One unlock does not complete a set-up step that is repeated for each tool.
        is_repeated_setup = step.role == "setup" and step.remark and any(name not in plan.values for name in step.slots)
        if not is_repeated_read and not is_repeated_setup:
            _omit_completed_step(plan, step)
    for step, following in list(zip_longest(plan.steps, plan.steps[1:])):
        if step.role == "confirm" and (not following or following.role != "effect"):
            plan.steps.remove(step)
    if all(step.role == "setup" for step in plan.steps):
        plan.steps.clear()


def _matches_call(plan: NotePlan, step: Action, call: Call) -> bool:
    if step.role == "identify" and not step.operation:
        return call.tool in plan.identification_tools
    if step.operation and not _has_operation(call, step):
        return False
    values = [decode_arguments(value) or value for value in call.args.values()]
    arguments = {normalize_text(text) for text in extract_scalars(values, limit=None)}
    bound_values = (plan.values[name] for name in step.slots if name in plan.values and not step.control)
    return call.tool == step.tool and all(
        normalize_text(text) in arguments for value in bound_values for text in extract_scalars(value, limit=None)
    )


def _has_operation(call: Call, step: Action) -> bool:
    """The selector comes from `step`, because one call alone may not show which argument chooses its operation."""
    selector = next(iter(get_operation_arguments(step)), "")
    if step.role == "setup":
        return call.args.get(selector) == step.args.get(selector)
    return any(matches_operation(step.operation, find_operation(call, name).name) for name in ("", selector))


def _bind_from_result(plan: NotePlan, step: Action, call: Call) -> None:
    result = (call.result or "").strip()
    for slot in plan.get_unbound_slots():
        if slot.origin.step == step.id and not slot.is_list and not step.loop:
            bare_result = result if step.role == "identify" and " " not in result and len(result) < 80 else None
            path = slot.origin.path
            value = _get_unique_value(_parse_all_fields(result), path) if path else bare_result
            if value:
                plan.values[slot.name] = value
                plan.observed_slots.add(slot.name)


def unbind_secrets(plan: NotePlan) -> None:
    """Unbind values that contain a redaction marker, which an agent could otherwise set as a password."""
    for name in [name for name, value in plan.values.items() if MARKER.search(str(value))]:
        del plan.values[name]
        if name not in plan.observed_slots:
            plan.slots[name] = replace(plan.slots[name], origin=Origin("task", hint="copy it from the task"))
    plan.ambiguous_values = {
        name: texts for name, texts in plan.ambiguous_values.items() if not any(map(MARKER.search, texts))
    }


def _omit_completed_step(plan: NotePlan, step: Action) -> None:
    plan.steps.remove(step)
    plan.omitted_steps[step.id] = step
    plan.in_progress = True
