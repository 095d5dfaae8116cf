"""Classifies a tool call as a read or a write, from its arguments, its tool's name and description, and its result."""

import re
from functools import lru_cache
from typing import Literal

from trajectories.analysis.language.clauses import Verb, find_tool_verb, parse_text
from trajectories.analysis.language.lexicon import VERBS
from trajectories.analysis.language.words import make_word_set, split_identifier
from trajectories.analysis.operations import Operation, find_operation, find_operations, unwrap_call
from trajectories.run import Call, Run

# "probable_read" rests on weak evidence. Verification counts it as a write, and distilling as a read.
type Access = Literal["read", "probable_read", "write"]
type CallPurpose = Literal["read", "effect", "answer", "scratch"]

_SCRATCH_NAMES = make_word_set("think thinking thought reflect plan scratchpad todowrite todoread noop wait sleep")
_ANSWER_WORDS = make_word_set("answer finish done infeasible final")
# Programmers' read verbs, which the lexicon of everyday English lacks or defines otherwise.
_TECHNICAL_READ_VERBS = make_word_set("grep glob ls cat validate ping")
# These confirm a read. They never override a write verb, so `change_status` is a write.
_READ_WORDS = _TECHNICAL_READ_VERBS | make_word_set("""
    get read list find search look lookup fetch query view show check describe inspect calculate compute count browse
    retrieve can is has test verify status details info history screenshot select
""")
_PROBE_NOUNS = make_word_set("test tests check checks query report search diagnostics")
_WRITE_NOUNS = make_word_set(
    "reservation booking cancellation payment registration subscription submission creation deletion"
)
_LOCATOR_WORDS = make_word_set("path file filename filepath url uri")
_HTTP_READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_SEARCH_SEGMENTS = make_word_set("search query lookup")
_SQL_PARAMETERS = ("query", "sql")
_SQL_READ = re.compile(r"\s*(?:select|show|explain)\s", re.IGNORECASE)
_SQL_PROBABLE_READ = re.compile(r"\s*(?:select|with|show|describe|explain|pragma)\b", re.IGNORECASE)
_SQL_WRITE = re.compile(r"\s*(?:insert\s+into|update\s+\S+\s+set|delete\s+from|(?:alter|create|drop)\s+table)\s", re.I)
_MAX_TEXT_LENGTH = 200
_MAX_ACKNOWLEDGEMENT_LENGTH = 20


def classify_calls(run: Run) -> dict[int, CallPurpose]:
    """Returns the purpose of each call by step number."""
    descriptions = {tool.name: tool.description for tool in run.tools}
    operations = find_operations(run)
    return {
        number: classify_call(call, descriptions.get(call.tool, ""), operations[number])
        for number, call in run.iter_calls()
    }


def classify_call(call: Call, description: str = "", operation: Operation | None = None) -> CallPurpose:
    words = _split_tool_name(call.tool)
    has_at_most_one_argument = len(call.args) <= 1
    takes_note = has_at_most_one_argument and words[:1] == ("take",) and "note" in words
    if takes_note or "".join(words) in _SCRATCH_NAMES:
        return "scratch"
    names_answer = not _ANSWER_WORDS.isdisjoint(words) or words[-2:] == ("to", "user")
    if has_at_most_one_argument and (names_answer or words in (("stop",), ("submit",))):
        return "answer"
    return "effect" if classify_access(call, description, operation) == "write" else "read"


def classify_access(call: Call, description: str = "", operation: Operation | None = None) -> Access:
    """Uses the first evidence there is: an operation in the arguments, a verb, then the shape of the call."""
    operation = operation or find_operation(call)
    if operation.kind == "setup":
        return "probable_read"
    if operation.kind == "route" and call.args["method"].upper() not in _HTTP_READ_METHODS:
        is_search = operation.name.startswith("POST") and operation.name.rpartition("/")[2] in _SEARCH_SEGMENTS
        return "probable_read" if is_search else "write"
    if operation.kind in ("tool", "action"):
        # The generic tool's description covers all its operations.
        call, description = unwrap_call(call, operation), ""
        # An unknown action that acknowledges with a status object has not returned data.
        if not find_tool_verb(call.tool) and _READ_WORDS.isdisjoint(_split_tool_name(call.tool)):
            return "probable_read" if "[" in (call.result or "") else "write"
    words = _split_tool_name(call.tool)
    if str(call.args.get("method")).upper() in _HTTP_READ_METHODS or call.args.get("command") == "view":
        return "read"
    verb = _find_verb(call.tool[:_MAX_TEXT_LENGTH], description[:_MAX_TEXT_LENGTH])
    # "run" does not indicate whether the operation writes.
    is_generic = verb is None or "run" in verb.actions
    if access := _classify_sql(call, is_generic):
        return access
    if not _TECHNICAL_READ_VERBS.isdisjoint(words[:1]):
        return "read"
    runs_probe = is_generic and not _PROBE_NOUNS.isdisjoint(words)
    if verb and not runs_probe:
        return "write" if verb.is_write else _classify_read_verb(call, description)
    if len(call.args) > 2 and not _WRITE_NOUNS.isdisjoint(words[-1:]):
        return "write"  # a lookup takes an id, whereas creation takes several arguments
    if not _READ_WORDS.isdisjoint(words):
        return "read"
    # A name with no verb, such as `weather`, is a lookup if it returned data, if only an empty list.
    result = call.result or ""
    returned_data = len(result) > _MAX_ACKNOWLEDGEMENT_LENGTH or "[" in result
    return "probable_read" if returned_data or not call.args else "write"


def _classify_sql(call: Call, is_generic: bool) -> Access | None:
    statements = [value for name in _SQL_PARAMETERS if isinstance(value := call.args.get(name), str)]
    if any(_SQL_READ.match(text) and (is_generic or " from " in text.lower()) for text in statements):
        return "read"
    if any(map(_SQL_WRITE.match, statements)) and (is_generic or "query" in _split_tool_name(call.tool)):
        return "write"
    # Prose can look like this too: "Show me offers from May".
    strings = (value for value in call.args.values() if isinstance(value, str))
    if any(_SQL_PROBABLE_READ.match(text) and " from " in text.lower() for text in strings):
        return "probable_read" if _READ_WORDS.isdisjoint(_split_tool_name(call.tool)) else "read"
    return None


def _classify_read_verb(call: Call, description: str) -> Access:
    """Verbs such as "open" and "give" read or write, depending on their object."""
    words = _split_tool_name(call.tool)
    if not _READ_WORDS.isdisjoint(words):
        return "read"
    takes_locator = any(not _LOCATOR_WORDS.isdisjoint(_split_tool_name(name)) for name in call.args)
    if "open" in words and (takes_locator or len(words) == 1):
        return "read"
    described_verb = _find_leading_verb(description[:_MAX_TEXT_LENGTH])
    # An unknown verb is only presumed to write, which does not outweigh the name.
    if described_verb and described_verb.is_write and described_verb.actions <= VERBS.keys():
        return "write"
    return "probable_read"


@lru_cache(maxsize=4096)
def _find_verb(tool_name: str, description: str) -> Verb | None:
    verb = find_tool_verb(tool_name)
    if verb is None or "run" in verb.actions:
        return _find_leading_verb(description) or verb
    return verb


@lru_cache(maxsize=4096)
def _find_leading_verb(description: str) -> Verb | None:
    return next(iter(parse_text(description).verbs), None)


def _split_tool_name(name: str) -> tuple[str, ...]:
    return tuple(split_identifier(name.rpartition("__")[2][:_MAX_TEXT_LENGTH]))
