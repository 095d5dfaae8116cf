"""The intermediate representation of messages in every dialect, before calls are paired with results."""

import re
import shlex
from typing import Any, Literal

from msgspec import Struct

from trajectories.formats.values import Json, as_string, decode_embedded_json

_SHELL = re.compile(r"(?:ba|z|da|k)?sh|pwsh|powershell|cmd")
_RUN_FLAG = re.compile(r"-[a-z]*c|-command|/c")


class MessageEvent(Struct):
    # "system" includes injected context. Its text is searched for a recall marker and then dropped.
    role: Literal["user", "assistant", "system"]
    text: str


class GapEvent(MessageEvent):
    """Stands for a line that could not be read."""


GAP = GapEvent("system", "")


class ToolCallEvent(Struct):
    tool: str
    args: Json
    id: str = ""
    by_user: bool = False


class ToolResultEvent(Struct):
    text: str
    id: str = ""
    tool: str = ""
    error: bool = False


type Event = MessageEvent | ToolCallEvent | ToolResultEvent


def build_call_event(tool: Any, arguments: Any, call_id: Any = "", *, by_user: bool = False) -> ToolCallEvent:
    args = decode_embedded_json(arguments)
    if not isinstance(args, dict):
        args = {} if arguments in (None, "", "null") else {"input": arguments}
    for key in ("command", "cmd"):
        argv = args.get(key)
        if isinstance(argv, list) and argv and all(isinstance(word, str) for word in argv):
            args = {**args, key: format_shell_command(argv)}
    return ToolCallEvent(as_string(tool) or "unknown", args, as_string(call_id), by_user)


def format_shell_command(argv: list[str]) -> str:
    program = argv[0].replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
    if len(argv) >= 3 and _SHELL.fullmatch(program) and _RUN_FLAG.fullmatch(argv[-2].lower()):
        return argv[-1]
    return shlex.join(argv)


def prepend_exit_code(output: str, code: Any) -> str:
    return f"Exit code: {code}\n{output}" if type(code) is int else output
