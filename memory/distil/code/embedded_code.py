"""Templates SQL, URLs and shell commands in the arguments of a tool that is not a shell or a REPL."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from memory.distil.code.call_detection import COMMAND_PARAMETERS
from memory.distil.code.literal_templates import LiteralTemplater
from memory.distil.code.quoting import SQL, URL
from memory.distil.code.shell.shell_classifier import classify_script
from memory.distil.code.shell.shell_templates import ShellTemplater
from memory.procedure import PLACEHOLDER
from trajectories.analysis.operations import URL_PARAMETERS, find_operation
from trajectories.run import Call, Step

if TYPE_CHECKING:
    from memory.distil.procedure_builder import ProcedureBuilder

_MAX_ARGUMENT_LENGTH = 4_000
_MAX_EMBEDDED_VALUES = 20
_EMBEDDED_TOKEN = re.compile(r"[\w.@+-]{3,100}")


def detect_language(args: dict[str, Any]) -> str:
    """Return the language whose quoting rules apply to the templates of `args`."""
    return "shell" if any(_is_command(value, name) for name, value in args.items()) else "text"


def _is_command(value: Any, name: str) -> bool:
    return name in COMMAND_PARAMETERS and isinstance(value, str) and " " in value and not SQL.match(value)


def _is_route_path(step: Step, value: str, name: str) -> bool:
    """Whether `value` is the URL, without a host, of the HTTP request `step`."""
    is_path = name in URL_PARAMETERS and value.startswith("/") and not value.startswith("//")
    return is_path and isinstance(step, Call) and find_operation(step).kind == "route"


def extract_embedded_values(args: dict[str, Any]) -> list[str]:
    """Return the identifiers inside the strings of `args`, such as those in a URL or a SQL statement."""
    texts = (unquote(value[:_MAX_ARGUMENT_LENGTH]) for value in args.values() if isinstance(value, str))
    tokens = (token for text in texts for token in _EMBEDDED_TOKEN.findall(text))
    return [token for token in tokens if "@" in token or sum(map(str.isdigit, token)) > 1][:_MAX_EMBEDDED_VALUES]


def template_embedded_code(builder: ProcedureBuilder, value: Any, step_number: int, name: str) -> str | None:
    """Return the template of `value`, or None if it is not SQL, a URL or a command, or was copied verbatim."""
    if not isinstance(value, str) or len(value) > _MAX_ARGUMENT_LENGTH:
        return None
    is_command = _is_command(value, name)
    is_route = _is_route_path(builder.run.steps[step_number - 1], value, name)
    if not (is_command or is_route or SQL.match(value) or URL.match(value)):
        return None
    literals = LiteralTemplater(builder, step_number)
    if is_route and literals.is_copied(value):
        return None
    if URL.match(value) and builder.tracer.trace_value(value, step_number, name).kind != "agent":
        return None
    if is_command and not literals.is_in_task(value):
        templater = ShellTemplater(literals)
        script = classify_script(value)
        if not script.is_complete:
            return None
        template: str | None = " && ".join(templater.template_node(command.node) for command in script.commands)
    elif is_route:
        template = literals.template_url(value)
    else:
        template = literals.template_structured(value, name)
    return template if template and all(slot in builder.slots for slot in PLACEHOLDER.findall(template)) else None
