"""Detects from a call's parameters and arguments whether it runs Python, runs a shell command or edits a file."""

import ast
import re
import shlex
import warnings
from typing import Any, Literal, NamedTuple

from memory.distil.code.quoting import SQL
from trajectories.analysis.language.words import make_word_set, split_identifier
from trajectories.run import Call

type CodeCallKind = Literal["python", "shell", "edit"]

COMMAND_PARAMETERS = ("command", "cmd", "commands", "keystrokes")
_CODE_PARAMETERS = ("code", "script", "source", "cell", "python", "program", "snippet", "input")
_PATH_PARAMETERS = ("file_path", "path", "filename", "file", "notebook_path", "target_file")
_CONTENT_PARAMETERS = (
    "new_string",
    "new_str",
    "replace",
    "content",
    "file_text",
    "new_source",
    "insert_text",
    "text",
    "edits",
)
_EDIT_WORDS = make_word_set("edit editor write create insert replace patch")
_SHELL_WORDS = make_word_set("bash shell sh zsh terminal exec command cmd console")
_PYTHON_WORDS = make_word_set("python ipython py repl jupyter interpreter")
_TARGET_SUFFIXES = [["id"], ["host"], ["device"], ["server"], ["container"], ["name"], ["target"]]
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ b/)(.+?)\r?$", re.MULTILINE)
_PYTHON_HEREDOC = re.compile(r"(?:cd \S+ && )?python3?(?: -)? <<-? ?(['\"]?)(\w+)\1\n(.*)\n\2\s*", re.DOTALL)
_BARE_SECRET = re.compile(r"(?<=[=(, ])(\[secret:\w+\])(?=[,)\s]|$)")
# In `f(password=x1)["key"]`, redaction of the unquoted secret also removes `)[`.
_SECRET_BEFORE_KEY = re.compile(r"""(?<==)(\[secret:\w+\])(?=['"])""")
_PYTHON_EXCEPTION = re.compile(r"^.{0,40}\bTraceback\b.{0,30}:\s*$|\A\w*(?:Error|Exception): ", re.MULTILINE)
MAX_CODE_LENGTH = 200_000
# Parameters that hold a document as often as code.
_AMBIGUOUS_PARAMETERS = ("source", "input")


class CodeCall(NamedTuple):
    step_number: int
    call: Call
    kind: CodeCallKind
    # The parameter that holds the code, or the path.
    parameter: str
    # The code, or the text that an edit writes.
    text: str
    paths: tuple[str, ...] = ()
    # True for Python that a shell command executed.
    via_shell: bool = False

    @property
    def failed(self) -> bool:
        """Whether the call failed. A REPL often reports an exception as ordinary output."""
        return self.call.error or (
            self.kind == "python" and bool(_PYTHON_EXCEPTION.search((self.call.result or "")[-8_000:]))
        )


def parse_python(text: str) -> ast.Module | None:
    # Redaction can replace an expression with a marker, and notebooks allow `!` and `%` lines.
    repaired_text = _SECRET_BEFORE_KEY.sub(r"'\1')[", _BARE_SECRET.sub(r"'\1'", re.sub(r"(?m)^[!%].*", "", text)))
    for source in (text, repaired_text):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source.strip("\ufeff"))
        except SyntaxError, ValueError, RecursionError, MemoryError:
            continue
    return None


def detect_code_call(step_number: int, call: Call) -> CodeCall | None:
    tool_words = set(split_identifier(call.tool))
    if edit := _detect_edit(step_number, call, tool_words):
        return edit
    if any(split_identifier(name)[-1:] in _TARGET_SUFFIXES and "session" not in name.lower() for name in call.args):
        return None  # an API for remote execution, whose other arguments must be kept too
    for parameter in (*COMMAND_PARAMETERS, *_CODE_PARAMETERS):
        text = _extract_code(call.args.get(parameter))
        is_editor_command = parameter == "command" and "path" in call.args
        if not text or SQL.match(text) or len(text) > MAX_CODE_LENGTH or is_editor_command:
            continue
        is_command = parameter in COMMAND_PARAMETERS
        is_shell_tool = bool(tool_words & _SHELL_WORDS)
        may_be_python = "(" in text and not (is_command and is_shell_tool)
        if tool_words & _PYTHON_WORDS or (may_be_python and _is_python(text)):
            return CodeCall(step_number, call, "python", parameter, text)
        may_be_shell = is_command or parameter == "script"
        if is_shell_tool or (may_be_shell and re.search(r"\s-\w|[|/]|&&|\w\.\w|^git ", text)):
            return CodeCall(step_number, call, "shell", parameter, text)
    return None


def has_oversized_code(call: Call, is_code_tool: bool) -> bool:
    """Whether `call` has code that is too long to parse. `is_code_tool` says that its tool ran code at another step."""
    is_code_tool = is_code_tool or not (_SHELL_WORDS | _PYTHON_WORDS).isdisjoint(split_identifier(call.tool))
    return any(
        len(_extract_code(call.args.get(parameter))) > MAX_CODE_LENGTH
        for parameter in (*COMMAND_PARAMETERS, *_CODE_PARAMETERS)
        if is_code_tool or parameter not in _AMBIGUOUS_PARAMETERS
    )


def unwrap_python_script(code_call: CodeCall) -> CodeCall:
    """Convert a shell call that only passes a script to Python into a Python call. Return other calls unchanged."""
    if code_call.kind != "shell" or "python" not in code_call.text[:200]:
        return code_call
    if script := _PYTHON_HEREDOC.fullmatch(code_call.text):
        return code_call._replace(kind="python", text=script[3], via_shell=True)
    try:
        program, flag, code = shlex.split(code_call.text)
    except ValueError:
        return code_call
    if flag == "-c" and "python" in program:
        return code_call._replace(kind="python", text=code, via_shell=True)
    return code_call


def _extract_code(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        is_shell_invocation = len(value) == 3 and value[1] in ("-c", "-lc") and value[0].endswith("sh")
        if is_shell_invocation:
            return str(value[2])
        return "\n".join(value) if " " in value[0] else shlex.join(value)
    return value.replace("\r\n", "\n").strip() if isinstance(value, str) else ""


def _is_python(text: str) -> bool:
    tree = parse_python(text)
    return bool(tree and any(isinstance(node, ast.Call) for node in ast.walk(tree)))


def _detect_edit(step_number: int, call: Call, tool_words: set[str]) -> CodeCall | None:
    for parameter, value in call.args.items():
        text = _extract_code(value)
        if ("patch" in tool_words or "*** Begin Patch" in text[:200]) and (paths := _PATCHED_FILE.findall(text)):
            added_text = "\n".join(line[1:] for line in text.splitlines() if line.startswith("+"))
            return CodeCall(step_number, call, "edit", parameter, added_text, tuple(paths))
    path = next((name for name in _PATH_PARAMETERS if isinstance(call.args.get(name), str)), "")
    content = next((str(call.args[name]) for name in _CONTENT_PARAMETERS if name in call.args), None)
    has_path, has_content = bool(path), content is not None
    # A tool with a one-word name may edit the open file without a path, or create a file without content.
    has_edit_arguments = (has_path or has_content) if len(tool_words) == 1 else (has_path and has_content)
    if tool_words & _EDIT_WORDS and has_edit_arguments:
        return CodeCall(step_number, call, "edit", path, content or "", (call.args[path],) if path else ())
    return None
