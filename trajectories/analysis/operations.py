"""Finds the operation that a generic tool's arguments choose, and unwraps nested arguments."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import get_lemma, make_word_set, split_identifier
from trajectories.run import Call, Run

# "setup" makes a dispatched tool available without calling it.
type OperationKind = Literal["", "tool", "setup", "action", "route", "sql"]

ID_SEGMENT = "{id}"
_NAME = re.compile(r"[A-Za-z][\w./:-]{1,79}", re.ASCII)
_ACTION_NAME = re.compile(r"[A-Za-z][A-Za-z_.-]{0,30}\d?[A-Za-z_.-]{1,30}")
_WRAPPER_WORDS = make_word_set("arguments args kwargs parameters params input inputs payload")
_CALLABLE_WORDS = make_word_set("tool function method procedure operation action skill api")
_DISPATCH_WORDS = make_word_set("call invoke run execute exec use dispatch rpc")
_SETUP_WORDS = make_word_set("unlock load enable activate give grant discover describe")
_ACTION_WORDS = make_word_set("action operation op verb subcommand")
_HTTP_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"})
URL_PARAMETERS = ("url", "uri", "path", "endpoint", "route")
_URL_PATH = re.compile(r"(?:https?://[^/\s]+)?(/?[^?#\s]*)")
_ROUTE_WORD = re.compile(r"[a-z][A-Za-z_.-]{0,40}|v\d")
_SQL_PARAMETERS = ("query", "sql", "statement")
_SQL_TABLE = r"[\"`\[]?([A-Za-z_][\w.]{0,63})"
_SQL_STATEMENTS = (
    re.compile(rf"\s*(select)\s.{{0,2000}}?\sfrom\s+{_SQL_TABLE}", re.IGNORECASE | re.DOTALL),
    re.compile(rf"\s*(insert|delete|alter|create|drop)\s+(?:into|from|table)\s+{_SQL_TABLE}", re.IGNORECASE),
    re.compile(rf"\s*(update)\s+{_SQL_TABLE}\S?\s+set\s", re.IGNORECASE),
)
# A note's template has no quotes around the placeholder of a number, a boolean or a list.
_BARE_PLACEHOLDER = re.compile(r'((?<!\\)": )(\{\{\w{1,100}\}\})')
_MAX_NAME_LENGTH = 200


class Operation(NamedTuple):
    """What a call does. `name` and `kind` are empty if the tool's name alone says so."""

    name: str
    kind: OperationKind
    # The operation's own arguments: without `selector`, and with the contents of `wrapper` in its place.
    args: dict[str, Any]
    # The parameter whose value is the operation's name, and the parameter that holds nested arguments.
    selector: str = ""
    wrapper: str = ""


def find_operation(call: Call, selector: str = "") -> Operation:
    """Return the operation of one call. `selector` is a parameter that is already known to choose it."""
    return (
        _find_route(call)
        or _find_dispatched_tool(call)
        or _find_action(call, selector)
        or _find_sql_statement(call)
        or Operation("", "", call.args)
    )


def find_operations(run: Run) -> dict[int, Operation]:
    """Return each call's operation by step number, also using the evidence of schemas and of the other calls."""
    selectors = dict(_iter_selectors(run))
    operations = {number: find_operation(call, selectors.get(call.tool, "")) for number, call in run.iter_calls()}
    dispatched_names = {operation.name for operation in operations.values() if operation.kind == "tool"}
    for number, call in run.iter_calls():
        if not operations[number].kind and len(call.args) == 1:
            [(parameter, value)] = call.args.items()
            if isinstance(value, str) and value in dispatched_names:
                operations[number] = Operation(f"{call.tool} {value}", "setup", {}, parameter)
    return operations


def unwrap_call(call: Call, operation: Operation | None = None) -> Call:
    """Return `call` as if its dispatched tool or action were a tool of its own. Other calls are unchanged."""
    operation = operation or find_operation(call)
    if operation.kind not in ("tool", "action"):
        return call
    return msgspec.structs.replace(call, tool=operation.name, args=operation.args)


def matches_operation(pattern: str, name: str) -> bool:
    """Whether the operation `name` fits a step's operation `pattern`, in which `{id}` stands for any route segment."""
    expected, actual = pattern.split("/"), name.split("/")
    return len(expected) == len(actual) and all(
        segment in (other, ID_SEGMENT) for segment, other in zip(expected, actual, strict=True)
    )


def decode_arguments(value: Any) -> dict[str, Any] | None:
    """Return `value` as a mapping if it is one or is a JSON object in a string, otherwise None."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = msgspec.json.decode(_BARE_PLACEHOLDER.sub(r'\1"\2"', value))
        except msgspec.DecodeError, RecursionError:
            return None
    return value if isinstance(value, dict) else None


def _split_name(name: str) -> list[str]:
    return split_identifier(name.rpartition("__")[2][:_MAX_NAME_LENGTH])


def _find_dispatched_tool(call: Call) -> Operation | None:
    tool_words = _split_name(call.tool)
    is_dispatcher = not _DISPATCH_WORDS.isdisjoint(tool_words)
    wrapper = next((name for name in call.args if not _WRAPPER_WORDS.isdisjoint(_split_name(name))), "")
    for parameter, value in call.args.items():
        if parameter == wrapper or not isinstance(value, str) or not _NAME.fullmatch(value):
            continue
        words = _split_name(parameter)
        # A parameter that is only called "name" names what the tool's own name ends in.
        noun = "".join(([*tool_words, *words[:-1]] if words[-1:] in (["name"], ["slug"]) else words)[-1:])
        if noun not in _CALLABLE_WORDS or (noun == "method" and len(words) > 1 and words[0] != noun):
            continue
        if noun == "tool" and not wrapper and not _SETUP_WORDS.isdisjoint(tool_words[:1]):
            return Operation(f"{call.tool} {value}", "setup", _omit_arguments(call, parameter), parameter)
        if (is_dispatcher and (wrapper or noun == "tool")) or (
            wrapper and _is_generic_tool(call.tool) and (noun == "tool" or find_tool_verb(value))
        ):
            return _build_operation(call, "tool", parameter, wrapper)
    return None


def _find_action(call: Call, selector: str) -> Operation | None:
    selector = selector or next((name for name in call.args if name.lower() in _ACTION_WORDS), "")
    value = call.args.get(selector)
    # In `add_rule(action="deny")`, the action is data.
    if isinstance(value, str) and _ACTION_NAME.fullmatch(value) and _is_generic_tool(call.tool):
        return _build_operation(call, "action", selector, "")
    return None


def _build_operation(call: Call, kind: OperationKind, selector: str, wrapper: str) -> Operation:
    nested, others = decode_arguments(call.args.get(wrapper)), _omit_arguments(call, selector, wrapper)
    if nested is None or not others.keys().isdisjoint(nested):
        return Operation(call.args[selector], kind, _omit_arguments(call, selector), selector)
    return Operation(call.args[selector], kind, others | nested, selector, wrapper)


def _omit_arguments(call: Call, *names: str) -> dict[str, Any]:
    return {name: value for name, value in call.args.items() if name not in names}


def _is_generic_tool(tool: str) -> bool:
    verb = find_tool_verb(tool[:_MAX_NAME_LENGTH])
    return verb is None or "run" in verb.actions or "manage" in _split_name(tool)


def _iter_selectors(run: Run) -> Iterator[tuple[str, str]]:
    """Yield (tool, parameter) where the parameter's enum is of verbs, or its verbs change the other parameters."""
    for tool in run.tools:
        properties = tool.parameters.get("properties")
        for parameter, schema in properties.items() if isinstance(properties, dict) else ():
            options = schema.get("enum") if isinstance(schema, dict) else None
            if isinstance(options, list) and len(options) > 1 and all(map(_is_verb_phrase, options)):
                yield tool.name, parameter
                break
    signatures: dict[tuple[str, str], dict[str | None, frozenset[str]]] = defaultdict(dict)
    for _, call in run.iter_calls():
        if len(call.args) > 1 and _is_generic_tool(call.tool):
            parameter, value = next(iter(call.args.items()))
            signatures[call.tool, parameter][value if _is_verb_phrase(value) else None] = frozenset(call.args)
    yield from (key for key, by_value in signatures.items() if None not in by_value and len({*by_value.values()}) > 1)


def _is_verb_phrase(value: Any) -> bool:
    if not isinstance(value, str) or not _ACTION_NAME.fullmatch(value) or value[0].isupper():
        return False
    return find_tool_verb(value) is not None


def _find_route(call: Call) -> Operation | None:
    method = call.args.get("method")
    url = next((value for name in URL_PARAMETERS if isinstance(value := call.args.get(name), str)), None)
    if not isinstance(method, str) or method.upper() not in _HTTP_METHODS or url is None:
        return None
    match = _URL_PATH.match(url[:1_000])
    segments: list[str] = []
    for segment in filter(None, match[1].split("/") if match else ()):
        previous = segments[-1] if segments else ""
        follows_collection = previous.endswith("s") and get_lemma(previous) != previous
        is_key = not _ROUTE_WORD.fullmatch(segment) or (follows_collection and not _is_verb_phrase(segment))
        segments.append(ID_SEGMENT if is_key else segment)
    return Operation(f"{method.upper()} /{'/'.join(segments)}", "route", _omit_arguments(call, "method"), "method")


def _find_sql_statement(call: Call) -> Operation | None:
    for parameter in _SQL_PARAMETERS:
        text = call.args.get(parameter)
        # A search tool's query can be prose: "select a gift from Paris".
        takes_sql = parameter != "query" or _is_generic_tool(call.tool) or {"sql", "query"} & {*_split_name(call.tool)}
        for pattern in _SQL_STATEMENTS if isinstance(text, str) and takes_sql else ():
            if match := pattern.match(str(text)):
                return Operation(f"{match[1].upper()} {match[2]}", "sql", call.args)
    return None
