"""Compiles the procedure of a browser run. A step refers to its control by role and label, never by element id."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from memory.distil.browser.browser_actions import BrowserAction, extract_browser_actions
from memory.distil.browser.browser_urls import UrlTemplater
from memory.distil.browser.browser_verification import PageVerifier
from memory.distil.limits import enforce_step_limit
from memory.distil.origins import MAX_REQUEST_LENGTH, ValueTrace, ValueTracer
from memory.distil.procedure_builder import ProcedureBuilder, extract_scalars
from memory.procedure import Action, Control, Procedure, StepRole, format_placeholder
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.words import split_identifier
from trajectories.run import Run

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MAX_OPTIONS = 8
_MAX_LOOP_LENGTH = 8


def compile_browser_procedures(run: Run, tracer: ValueTracer, source_values: Collection[str]) -> Iterator[Procedure]:
    actions, loops = _collapse_loops(extract_browser_actions(run, tracer))
    enforce_step_limit(len(actions))
    if all(action.is_answer for action in actions):
        return
    _mark_menu_paths(actions)
    builder = ProcedureBuilder(run, tracer)
    has_writes = any(action.commits for action in actions)
    urls = UrlTemplater(builder, actions)
    steps = [_add_step(builder, urls, action, has_writes, loops.get(action.step_number, "")) for action in actions]
    for step in steps:
        if not step.control or step.control.fixed:
            continue
        if context := tracer.find_paraphrase(step.control.label, min_overlap=0.3):
            step.control.picked_by = builder.get_or_create_slot(
                "choice", [context.text], ValueTrace("task", context=context)
            ).name
        elif step.control.role in ("option", "radio") and _is_environment_option(builder, step.control.label):
            step.remark = f'such as "{step.control.label}"'
            builder.vocabulary.append(step.control.label)
    _add_page_paths(urls, actions, steps)
    yield Procedure(
        request_text=run.task[:MAX_REQUEST_LENGTH],
        steps=steps,
        slots=list(builder.slots.values()),
        vocabulary=builder.vocabulary,
        verification=PageVerifier(builder, actions, source_values, urls).build_verification(),
    )


def _collapse_loops(actions: list[BrowserAction]) -> tuple[list[BrowserAction], dict[int, str]]:
    """Keep the first iteration of each loop. Return the remaining actions and the loop names by step number."""
    remaining: list[BrowserAction] = []
    loops: dict[int, str] = {}
    signatures = [action.signature for action in actions]
    index = 0
    while index < len(actions):
        sizes = (
            length
            for length in range(1, _MAX_LOOP_LENGTH + 1)
            if signatures[index : index + length] == signatures[index + length : index + 2 * length]
        )
        size = next(
            (
                length
                for length in sizes
                if any(len(signature) > 2 or length == 1 for signature in signatures[index : index + length])
            ),
            0,
        )
        if size == 1 and len(signatures[index]) == 2:
            size = 0  # two consecutive selections are navigation, not a loop
        iteration = actions[index : index + (size or 1)]
        remaining += iteration
        loops |= {action.step_number: f"loop{len(remaining)}" for action in iteration if size}
        start, index = index, index + len(iteration)
        while size and signatures[index : index + size] == signatures[start : start + size]:
            index += size
    return remaining, loops


def _mark_menu_paths(actions: list[BrowserAction]) -> None:
    """Mark the menu items that lead to a task-dependent menu item as task-dependent too."""
    for action, next_action in reversed(list(pairwise(actions))):
        control, next_control = action.control, next_action.control
        if control and next_control and control.role == next_control.role == "menuitem" and not next_control.fixed:
            control.fixed = False


def _add_page_paths(urls: UrlTemplater, actions: list[BrowserAction], steps: list[Action]) -> None:
    """Give the URL path of each page that a fixed link opens and that the run then works on."""
    for (action, step), (next_action, _) in pairwise(zip(actions, steps, strict=True)):
        is_fixed_link = step.control and step.control.fixed and step.control.role in ("link", "menuitem")
        next_control = next_action.control
        is_transit = next_control and next_control.fixed and next_control.role in ("link", "menuitem")
        opens_page = action.page_after.url.partition("#")[0] != action.page_before.url.partition("#")[0]
        if is_fixed_link and opens_page and not is_transit and (path := urls.describe_path(action.page_after.url)):
            step.remark = f"which opens {path}"


def _is_environment_option(builder: ProcedureBuilder, label: str) -> bool:
    """A list of options can be generated for one user, with that user's payees or addresses."""
    return builder.provenance.is_environment_text(label) and not builder.provenance.is_instance_value(label)


def _add_step(
    builder: ProcedureBuilder, urls: UrlTemplater, action: BrowserAction, has_writes: bool, loop: str
) -> Action:
    control, args = action.control, {}
    label = (control.label if control.fixed else control.label_prefix) if control else ""
    for name, value in action.call.args.items():
        if control and name == action.element_parameter:
            args[name] = _template_element(builder, control, label)
        elif action.is_answer:
            slot = builder.get_or_create_slot("answer", [], ValueTrace("agent"), hint="from what the page shows now")
            args[name] = format_placeholder(slot.name)
        elif action.enters_text and extract_scalars(value) and split_identifier(name) != ["element"]:
            nearby_label = control.location.partition('"')[2].rstrip('"') if control else ""
            args[name] = _template_input(builder, action, value, label or nearby_label or name, has_writes)
        elif name.isidentifier():
            url_template = isinstance(value, str) and urls.template_url(value, action)
            args[name] = url_template or builder.template_value(value, action.step_number, name, {})
    role: StepRole = "answer" if action.is_answer else "effect" if action.commits else "read"
    request_text = builder.run.task[:MAX_REQUEST_LENGTH] if action.commits else ""
    return builder.add_step(
        action.step_number,
        action.call,
        args,
        label=label,
        control=control,
        role=role,
        loop=loop,
        request_text=request_text,
    )


def _template_element(builder: ProcedureBuilder, control: Control, label: str) -> str:
    name = "_".join([*filter(str.isascii, split_identifier(label)[:2]), control.role])
    control.slot = builder.get_or_create_slot(name, [], ValueTrace("observation")).name
    return format_placeholder(control.slot)


def _template_input(builder: ProcedureBuilder, action: BrowserAction, value: Any, name: str, has_writes: bool) -> str:
    """Return the placeholder for the `value` that `action` types or selects in an input."""
    assert action.element
    texts = extract_scalars(value)
    trace = builder.tracer.trace_value(texts[0], action.step_number, name)
    choices = [option.label for option in action.page_before.get_descendants(action.element) if option.role == "option"]
    options = list(filter(None, choices))
    lists_options = 1 < len(options) <= _MAX_OPTIONS and all(_is_environment_option(builder, text) for text in options)
    hint = ""
    if has_writes and (operation := _infer_arithmetic_operation(builder.tracer, texts[0], action.element.value)):
        trace = ValueTrace("computed")
        hint = f"read the field first, then {operation} the task's amount unless it gives a total"
    elif trace.kind != "task" and choices:
        trace, hint = ValueTrace("agent"), "the option that fits the task"
        if not lists_options and _is_environment_option(builder, texts[0]):
            hint += f', such as "{texts[0]}"'
            builder.vocabulary.append(texts[0])
    elif trace.kind != "task":
        # A page has so much text that a match of a short string is probably a coincidence.
        trace = ValueTrace("agent") if trace.kind != "step" or len(texts[0]) < 12 else trace._replace(path="")
    slot = builder.get_or_create_slot(
        name if name.isascii() else "text", texts, trace, is_list=isinstance(value, list), hint=hint
    )
    slot.choices = choices[:60]
    if lists_options:
        slot.options = options
    elif 1 < len(options) <= _MAX_OPTIONS and not any(map(is_identifier, options)):
        slot.withheld_options = options
    if trace.kind == "agent":
        builder.propose_constant(slot, value, name)
    return format_placeholder(slot.name)


def _infer_arithmetic_operation(tracer: ValueTracer, new_value: str, old_value: str) -> str:
    """Return "add" or "subtract" if `new_value` is `old_value` plus or minus a number in the task, otherwise "".

    If `old_value` is 0, copying the number gives the same result, and the operation still takes precedence.
    """
    if not (_NUMBER.fullmatch(new_value) and _NUMBER.fullmatch(old_value)) or len(new_value) > 9:
        return ""
    difference = round(float(new_value) - float(old_value), 6)
    amounts = {float(number) for number in _NUMBER.findall(tracer.task.parse.text)}
    return "add" if difference in amounts else "subtract" if -difference in amounts else ""
