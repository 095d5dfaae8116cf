"""Validates, parses and redacts a recall query."""

from typing import Any

from django.conf import settings

from reuse.schemas import ParsedQuery, Query
from trajectories.factories import create_redactor, get_format_limits
from trajectories.formats import FormatError, TooLargeError, read_messages
from trajectories.formats.marker import strip_notes
from trajectories.formats.messages import parse_tool_definitions
from trajectories.run import Message, Run


def parse_query(query: Query) -> ParsedQuery:
    """Raises FormatError for an invalid `query`, or its subclass TooLargeError."""
    if len(query.task) > settings.MAX_TASK_CHARS:
        raise TooLargeError(f"`task` has {len(query.task):,} characters; the limit is {settings.MAX_TASK_CHARS:,}.")
    if (size := len(query.observation.encode())) > settings.MAX_OBSERVATION_BYTES:
        raise TooLargeError(f"`observation` has {size:,} bytes; the limit is {settings.MAX_OBSERVATION_BYTES:,}.")
    if "\0" in query.scope:
        raise FormatError("`scope` contains a NUL character.")
    steps = read_messages(query.messages, get_format_limits()) if query.messages else []
    user_messages = [step.text for step in steps if isinstance(step, Message) and step.role == "user"]
    task = "\n".join(dict.fromkeys(filter(None, [strip_notes(query.task).strip(), *user_messages])))
    if not task.strip():
        raise FormatError("`task` is required unless `messages` contains a user message.")
    if len(task) > settings.MAX_TASK_CHARS:
        raise TooLargeError(
            f"`task` and the user turns of `messages` have {len(task):,} characters; "
            f"the limit is {settings.MAX_TASK_CHARS:,}."
        )
    run = create_redactor().redact_run(Run(format="", task=task, observation=query.observation, steps=steps))
    tools = None if query.tools is None else frozenset(map(_get_tool_name, query.tools))
    return ParsedQuery(
        task=run.task,
        observation=run.observation,
        tools=tools,
        tool_enums=_extract_tool_enums(query.tools or []),
        max_tokens=query.max_tokens,
        previous_steps=run.steps,
    )


def _extract_tool_enums(tools: list[str | dict[str, Any]]) -> dict[str, dict[str, list[str]]]:
    return {
        tool.name: {
            name: list(map(str, schema["enum"]))
            for name, schema in properties.items()
            if isinstance(schema, dict) and isinstance(schema.get("enum"), list)
        }
        for tool in parse_tool_definitions(tools)
        if isinstance(properties := tool.parameters.get("properties"), dict)
    }


def _get_tool_name(tool: str | dict[str, Any]) -> str:
    if isinstance(tool, str):
        return tool
    function = tool.get("function")
    name = (function if isinstance(function, dict) else tool).get("name", tool.get("type"))
    if not isinstance(name, str):
        raise FormatError("Each item of `tools` must be a string, or a schema with a string `name`.")
    return name
