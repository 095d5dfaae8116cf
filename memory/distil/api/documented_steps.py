"""Adds what a run's documentation says to its procedure: set-up steps, the documents read, options and formats."""

from typing import Any

from msgspec.structs import replace

from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.documentation import Documentation
from memory.distil.origins import ValueTrace
from memory.distil.procedure_builder import ProcedureBuilder
from memory.procedure import PLACEHOLDER, Action, Origin, format_placeholder
from trajectories.analysis.language.words import normalize_text, split_identifier
from trajectories.run import Call

_MAX_QUERIES = 2


def add_setup_step(
    builder: ProcedureBuilder, unwrapped: UnwrappedRun, documentation: Documentation, step_numbers: list[int]
) -> Action:
    """Add one step for the calls `step_numbers` of one set-up tool."""
    step_number = step_numbers[0]
    call, operation = unwrapped.original_calls[step_number], unwrapped.operations[step_number]
    targets = list(dict.fromkeys(map(unwrapped.get_setup_target, step_numbers)))
    templates = builder.template_arguments(step_number, replace(call, args=operation.args))
    builder.vocabulary += targets
    if len(targets) == 1:
        args = {operation.selector: targets[0], **templates}
        return builder.add_step(step_number, call, args, label=operation.name, role="setup", operation=operation.name)
    dispatcher = next(
        unwrapped.original_calls[number].tool for number, item in unwrapped.operations.items() if item.name in targets
    )
    slot = builder.get_or_create_slot(operation.selector, [], ValueTrace("agent"), hint="each tool's name")
    remark = f"once for each tool that you pass to {dispatcher}"
    remark += _describe_other_operations(builder, documentation)
    args = {operation.selector: format_placeholder(slot.name), **templates}
    return builder.add_step(step_number, call, args, role="setup", remark=remark)


def _describe_other_operations(builder: ProcedureBuilder, documentation: Documentation) -> str:
    signatures = [_format_signature(builder, documentation, name) for name in documentation.list_other_operations()]
    return f". For other outcomes, the documents name {', '.join(signatures)}" if signatures else ""


def _format_signature(builder: ProcedureBuilder, documentation: Documentation, operation: str) -> str:
    parameters = documentation.get_parameters(operation)
    builder.vocabulary += [operation, *parameters, *(option for item in parameters.values() for option in item.options)]
    texts = [f"{name}={'|'.join(item.options)}" if item.options else name for name, item in parameters.items()]
    return f"{operation}({', '.join(texts)})" if texts else operation


def add_document_step(builder: ProcedureBuilder, unwrapped: UnwrappedRun, documentation: Documentation) -> Action:
    """Add one step for all searches of the documentation."""
    step_number, *other_steps = documentation.search_steps
    [parameter] = unwrapped.operations[step_number].args
    queries = documentation.list_queries()[:_MAX_QUERIES]
    builder.vocabulary += queries
    hint = ", ".join([*(f'"{query}"' for query in queries), "this task's topics"])
    slot = builder.get_or_create_slot(parameter, [], ValueTrace("agent"), hint=hint)
    args = unwrapped.wrap_arguments(step_number, {parameter: format_placeholder(slot.name)}, builder.slots)
    operation = unwrapped.operations[step_number].name
    action = builder.add_step(
        step_number, unwrapped.original_calls[step_number], args, label=operation, operation=operation
    )
    for other_step in other_steps:
        builder.alias_step(other_step, step_number)
    return action


def apply_documentation(
    builder: ProcedureBuilder, documentation: Documentation, action: Action, call: Call, templates: dict[str, Any]
) -> None:
    """Give the slots in `templates` their documented options and formats, and list the parameters that `call` omits."""
    parameters = documentation.get_parameters(call.tool)
    for name, parameter in parameters.items():
        match = PLACEHOLDER.fullmatch(str(templates.get(name)))
        if not match:
            continue
        slot = builder.slots[match[1]]
        # A list without the value that worked is not this parameter's options.
        if normalize_text(str(call.args[name])) in map(normalize_text, parameter.options):
            context_words = split_identifier(slot.value_context.text) if slot.value_context else []
            is_copied = slot.origin.kind == "step" and slot.origin.path == name
            if is_copied or context_words == split_identifier(str(call.args[name])):
                slot.options = parameter.options
            else:
                # The agent chose it, so a task that happens to contain an option's word must not bind it.
                slot.origin = Origin("agent", hint=f"one of {', '.join(parameter.options)}")
                slot.withheld_path, slot.value_context = "", None
                builder.vocabulary += parameter.options
            # Runs agree on an option because their cases were alike, so it is not a constant.
            slot.candidate = None
        elif parameter.date_format and parameter.date_format not in slot.origin.hint:
            # A hint replaces the default instruction of any origin but a step.
            source = slot.origin.hint or ("" if slot.origin.kind == "step" else "from the user or this task's data")
            slot.origin = replace(slot.origin, hint=f"{source}, written as {parameter.date_format}".removeprefix(", "))
    if omitted := [name for name, parameter in parameters.items() if parameter.is_optional and name not in call.args]:
        builder.vocabulary += omitted
        action.remark = f"optional: {', '.join(omitted)}"
