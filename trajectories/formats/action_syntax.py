"""Parses tool calls that an assistant wrote as text: tags, `Action:` labels, code fences and call expressions."""

import ast
import re
from itertools import batched

from msgspec import Struct

from trajectories.formats.base import TooLargeError
from trajectories.formats.cleaning import iter_elements
from trajectories.formats.events import ToolCallEvent, build_call_event
from trajectories.formats.literals import PARSE_ERRORS, evaluate_literal, parse_statements
from trajectories.formats.values import Json, as_dict, as_string, decode_embedded_json, get_first

_SHELL_LANGUAGES = {"bash", "sh", "shell", "zsh", "console", "execute_bash"}
_PYTHON_LANGUAGES = {"python", "python3", "py", "ipython", "execute_ipython", "tool_code", "code"}
_TAG = re.compile(
    r"<(tool_call|function_call|function|invoke|action|execute(?:_bash|_ipython)?|bash|code)\b([^<>\n]{0,200})>"
)
_PARAMETER = re.compile(r"<(parameter)\b([^<>\n]{0,200})>")
_TAG_NAME = re.compile(r"""(?:=|\sname=)["']?([\w.-]+)""")
_FENCE = re.compile(
    r"```(?:([\w+-]{0,40})[ \t]*\r?\n(.*?)(?:^[ \t]*```|```[ \t\r]*$|\Z)|([^`\n]+)```)", re.DOTALL | re.MULTILINE
)
_CODE_FENCE = re.compile(r"```\w*(?:sh|bash_command|py|python3?|sql)\s")
_LABEL = re.compile(r"^\**Action(?: \d+)?\**:\**", re.MULTILINE | re.IGNORECASE)
_NAME_AND_INPUT = re.compile(r"([\w.-]+)\s+\**Action Input(?: \d+)?\**:\**(.*)", re.DOTALL | re.IGNORECASE)
_BRACKETS = re.compile(r"(\w+) ?\[(.*)\]", re.DOTALL)
_CALL_START = re.compile(r"[A-Za-z_][\w.]*\(")


class ParsedActions(Struct):
    prose: str
    calls: list[ToolCallEvent]
    # True if the syntax marks a tool call. A plain code block may instead be an example for the user.
    explicit: bool


def parse_text_actions(text: str) -> ParsedActions | None:
    fenced = _parse_fenced_actions(text)
    # Tags and labels inside a code fence are part of the code, not actions.
    if fenced and _CODE_FENCE.search(text) and not _parse_tagged_actions(fenced.prose):
        return ParsedActions(_LABEL.sub("", fenced.prose), fenced.calls, bool(_LABEL.search(fenced.prose)))
    return _parse_tagged_actions(text) or _parse_labelled_actions(text) or fenced or _parse_unmarked_actions(text)


def _parse_tagged_actions(text: str) -> ParsedActions | None:
    calls, prose, start, explicit = [], [], 0, False
    for tag, body, end in iter_elements(text, _TAG):
        if tag[1] == "code" and "\n" not in body:
            continue
        if name := _TAG_NAME.match(tag[2]):
            calls.append(build_call_event(name[1], _parse_parameter_tags(body) or body.strip()))
        elif tag[1] == "tool_call" and "<tool_call" not in body and (inner := _parse_tagged_actions(body)):
            calls += inner.calls
        else:
            calls += _parse_code_block(tag[1], body) or [build_call_event(tag[1], body.strip())]
        prose.append(text[start : tag.start()])
        start, explicit = end, explicit or tag[1] != "code"
    return ParsedActions("".join(prose) + text[start:], calls, explicit) if calls else None


def _parse_parameter_tags(body: str) -> Json:
    parameters = ((_TAG_NAME.match(tag[2]), value) for tag, value, _ in iter_elements(body, _PARAMETER))
    return {name[1]: value.strip("\n") for name, value in parameters if name}


def _parse_labelled_actions(text: str) -> ParsedActions | None:
    label = _LABEL.search(text)
    if not label:
        return None
    body = text[label.end() :].partition("\nObservation")[0].strip()
    if name_and_input := _NAME_AND_INPUT.fullmatch(body):
        calls = [build_call_event(name_and_input[1], name_and_input[2].strip().removeprefix("```json").strip("`\n "))]
    elif fenced := _parse_fenced_actions(body):
        calls = fenced.calls
    else:
        calls = _parse_named_calls(body.strip("`")) or _parse_bracket_call(body)
    return ParsedActions(text[: label.start()], calls, explicit=True) if calls else None


def _parse_fenced_actions(text: str) -> ParsedActions | None:
    blocks = []
    for fence in _FENCE.finditer(text):
        language, body = (fence[1] or "").lower(), fence[2] or fence[3] or ""
        if calls := _parse_code_block(language, body):
            blocks.append((fence, calls))
    if not blocks:
        return None
    # If any block names a language, the blocks without one are quotations.
    blocks = [(fence, calls) for fence, calls in blocks if fence[1]] or blocks[-1:]
    offsets = [0, *(offset for fence, _ in blocks for offset in fence.span()), len(text)]
    prose = "".join(text[start:end] for start, end in batched(offsets, 2, strict=True))
    return ParsedActions(prose, _merge_code_calls([call for _, calls in blocks for call in calls]), explicit=False)


def _merge_code_calls(calls: list[ToolCallEvent]) -> list[ToolCallEvent]:
    """Merge `calls` that are all bash or all Python: they execute as one program and have one result."""
    for tool, key in (("bash", "command"), ("python", "code")):
        if all(call.tool == tool and isinstance(call.args.get(key), str) for call in calls):
            return [build_call_event(tool, {key: "\n".join(call.args[key] for call in calls)})]
    return calls


def _parse_unmarked_actions(text: str) -> ParsedActions | None:
    if calls := _parse_named_calls(text):
        return ParsedActions("", calls, explicit=False)
    prose, _, last_line = text.rpartition("\n")
    calls = _parse_named_calls(last_line.strip("` "))
    return ParsedActions(prose, calls, explicit=False) if calls else None


def _parse_code_block(language: str, body: str) -> list[ToolCallEvent]:
    body = body.strip("\r\n").rstrip()
    if not body:
        return []
    if language in _SHELL_LANGUAGES or "bash" in language.split("_"):
        return [build_call_event("bash", {"command": body})]
    if language in _PYTHON_LANGUAGES or language == "execute":
        return [build_call_event("python", {"code": body.strip() if "\n" not in body else body})]
    if language == "sql":
        return [build_call_event("sql", {"query": body})]
    if language in ("", "json", "action", "tool", "tool_call", "function_call"):
        calls = _parse_named_calls(body.strip()) or _parse_bracket_call(body.strip())
        is_command = not language and not isinstance(decode_embedded_json(body), dict | list)
        return calls or ([build_call_event("bash", {"command": body})] if is_command else [])
    return []


def _parse_bracket_call(text: str) -> list[ToolCallEvent]:
    match = _BRACKETS.fullmatch(text)
    return [ToolCallEvent(match[1], {"input": match[2]})] if match else []


def _parse_named_calls(text: str) -> list[ToolCallEvent]:
    """Parse `text` as JSON call objects, or as Python calls whose arguments are all literals."""
    value = decode_embedded_json(text)
    if isinstance(value, dict | list):
        calls = [_parse_json_call(as_dict(item)) for item in (value if isinstance(value, list) else [value])]
        return [call for call in calls if call]
    if not text.endswith(")") or not _CALL_START.match(text):
        return []
    try:
        return [_parse_python_call(statement) for statement in parse_statements(text)]
    except TooLargeError:
        raise
    except PARSE_ERRORS:
        return []


def _parse_json_call(record: Json) -> ToolCallEvent | None:
    record = as_dict(record.get("function")) or record
    name = as_string(get_first(record, "name", "tool", "tool_name", "action", "function"))
    arguments = get_first(record, "arguments", "args", "parameters", "input", "action_input", "tool_input", "kwargs")
    return build_call_event(name, arguments) if name and arguments is not None else None


def _parse_python_call(statement: ast.stmt) -> ToolCallEvent:
    if not (isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call)):
        raise ValueError("statement is not a call expression")
    args = {f"arg{position}": evaluate_literal(node) for position, node in enumerate(call.args, 1)}
    args |= {keyword.arg or "kwargs": evaluate_literal(keyword.value) for keyword in call.keywords}
    return build_call_event(ast.unparse(call.func), args)
