"""Extracts a run's file edits from editing tools, patches and shell commands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_commands import ShellCommand
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun

_OLD_TEXT_PARAMETERS = ("old_string", "old_str", "old_text", "oldText", "oldString", "old", "search", "find")
_NEW_TEXT_PARAMETERS = (
    "new_string",
    "new_str",
    "new_text",
    "newText",
    "newString",
    "new",
    "replace",
    "replacement_text",
    "text",
)
_CONTENT_PARAMETERS = ("content", "contents", "file_text")
_PATCH_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)|(---|\+\+\+) (?:[ab]/)?(\S+)")
_SUBSTITUTION = re.compile(r"s([/|#@,])((?:\\.|(?!\1).)*+)\1((?:\\.|(?!\1).)*+)\1", re.DOTALL)
_LINE_NUMBER = re.compile(r"^ *+\d++[\t→:|]", re.MULTILINE)
_FILE_WRITE_CODE = re.compile(
    r"""write_text|write_bytes|writeFile|['"][wa]b?\+?['"]\s*\)|unlink|os\.remove|rmtree|rename\("""
)
_FILE_NAME = re.compile(r"""['"]([\w./-]{1,200}\.\w{1,5})['"]""")
VIEWER_PROGRAMS = make_word_set("cat head tail less more nl bat sed")
INTERPRETERS = make_word_set("python node ruby perl")
_MAX_FILE_LOOKUPS = 200


@dataclass
class FileEdit:
    step: int
    path: str
    # "unknown" means that the trace does not show how the content changed.
    operation: Literal["replace", "write", "delete", "unknown"]
    removed: str = ""
    added: str = ""
    created_by_run: bool = False
    # The index into the call's `commands`.
    command_index: int = 0

    @property
    def file_name(self) -> str:
        return get_file_name(self.path)


def get_file_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def find_edits(classified: ClassifiedRun) -> list[FileEdit]:
    """Returns the edits in order. Overwriting a file whose content is known is reported as "replace"."""
    edits: list[FileEdit] = []
    content_by_name: dict[str, str] = {}
    created_by_run: dict[str, bool] = {}
    open_path = ""
    # The length of `observed_text` that precedes the current call's result.
    offset = len(classified.request_text) + len(classified.run.observation) + 2
    for call in classified.calls:
        # Some editors operate on the most recently opened file.
        open_path = _get_opened_path(call, default=open_path)
        for edit in _iter_call_edits(call, open_path):
            name = edit.file_name
            if name not in created_by_run:
                # Each lookup is linear in the run's size, so their count is capped.
                is_new_name = (
                    name not in content_by_name
                    and len(created_by_run) < _MAX_FILE_LOOKUPS
                    and classified.observed_text.find(name.lower(), 0, offset) < 0
                )
                reports_update = "has been updated" in call.result[:300]
                created_by_run[name] = edit.operation == "write" and is_new_name and not reports_update
            edit.created_by_run = created_by_run[name]
            if edit.operation == "write":
                if name in content_by_name:
                    edit.operation, edit.removed = "replace", content_by_name[name]
                content_by_name[name] = edit.added
            edits.append(edit)
        if len(paths := get_viewed_paths(call)) == 1:
            content_by_name[get_file_name(paths[0])] = _LINE_NUMBER.sub("", call.result)
        offset += len(call.result) + 1
    return edits


def _get_opened_path(call: ClassifiedCall, default: str) -> str:
    if call.path:
        return call.path
    for command in call.commands[:1]:
        if command.program in ("open", "create") and command.operands:
            return command.operands[0]
    return default


def get_viewed_paths(call: ClassifiedCall) -> list[str]:
    """Returns the paths of the files whose content `call` returned."""
    if call.kind == "read":
        return [call.path] if call.path and call.succeeded else []
    paths: list[str] = []
    for command in call.commands:
        if command.program in VIEWER_PROGRAMS and not command.output_files and not _edits_in_place(command):
            # The first operand of sed is its script.
            operands = command.operands[1:] if command.program == "sed" else command.operands
            paths += [operand for operand in operands if not operand.isdigit()]
    return paths


def _iter_call_edits(call: ClassifiedCall, open_path: str) -> Iterator[FileEdit]:
    if call.kind == "file" and not call.raw.error:
        yield from _iter_tool_edits(call, open_path)
    for index, command in enumerate(call.commands):
        is_piped = index > 0 and call.commands[index - 1].next_operator == "|"
        source = call.commands[index - 1] if is_piped else command
        for edit in _iter_command_edits(call.step, command, source):
            edit.command_index = index
            yield edit


def _iter_tool_edits(call: ClassifiedCall, open_path: str) -> Iterator[FileEdit]:
    tool, args = call.raw.tool, call.raw.args
    may_be_patch = not _get_string_argument(args, _CONTENT_PARAMETERS + _OLD_TEXT_PARAMETERS)
    if may_be_patch and (patch_edits := list(_iter_patch_edits(call.step, call.argument_text))):
        yield from patch_edits
    elif re.search("delete|remove", tool, re.IGNORECASE):
        yield FileEdit(call.step, open_path, "delete")
    elif any(name in args for name in _CONTENT_PARAMETERS) or "create" in tool:
        content = _get_string_argument(args, _CONTENT_PARAMETERS)
        yield FileEdit(call.step, open_path, "replace" if "append" in tool else "write", added=content)
    else:
        replacements = args["edits"] if isinstance(args.get("edits"), list) else [args]
        is_insertion = "insert" in f"{tool} {args.get('command')}"
        for replacement in replacements:
            if not isinstance(replacement, dict):
                continue
            old_text = _get_string_argument(replacement, _OLD_TEXT_PARAMETERS)
            new_text = _get_string_argument(replacement, _NEW_TEXT_PARAMETERS)
            if not old_text and not new_text:
                new_text = call.argument_text
            yield FileEdit(
                call.step, open_path, "replace" if old_text or is_insertion else "unknown", old_text, new_text
            )


def _get_string_argument(args: dict[str, Any], names: tuple[str, ...]) -> str:
    return next((value for name in names if isinstance(value := args.get(name), str)), "")


def _iter_patch_edits(step: int, patch: str) -> Iterator[FileEdit]:
    """Parses `patch` as a unified diff or in the `*** Update File:` format."""
    files: list[tuple[FileEdit, list[str]]] = []
    old_path = ""
    for line in patch.splitlines():
        if header := _PATCH_HEADER.match(line):
            if header[3] == "---":
                old_path = header[4]
            elif header[1] == "Delete" or header[4] == "/dev/null":
                files.append((FileEdit(step, header[2] or old_path, "delete"), []))
            else:
                is_new_file = header[1] == "Add" or old_path == "/dev/null"
                files.append((FileEdit(step, header[2] or header[4], "write" if is_new_file else "replace"), []))
        elif files:
            files[-1][1].append(line)
    for edit, lines in files:
        edit.removed = "\n".join(line[1:] for line in lines if line[:1] in ("-", " "))
        edit.added = "\n".join(line[1:] for line in lines if line[:1] in ("+", " "))
        yield edit


def _edits_in_place(command: ShellCommand) -> bool:
    flags = (word for word in command.words if word.startswith("-"))
    return command.program in ("sed", "perl") and any(re.match(r"--in-place|-[a-zE0]{0,3}i", flag) for flag in flags)


def _iter_command_edits(step: int, command: ShellCommand, source: ShellCommand) -> Iterator[FileEdit]:
    program, operands = command.program, command.operands
    if program == "git" and operands[:1] in (["rm"], ["mv"], ["apply"]):
        program, operands = operands[0], operands[1:]
    text = source.heredoc or " ".join(source.operands).replace("\\n", "\n")
    output_files = command.output_files | (dict.fromkeys(operands, "-a" in command.words) if program == "tee" else {})
    prints_operands = source.program in ("echo", "printf", ":", "true", "")
    prints_heredoc = source.program != "python" and bool(source.heredoc)
    is_content_known = prints_operands or prints_heredoc
    for path, is_append in output_files.items():
        yield FileEdit(
            step, path, "replace" if is_append and is_content_known else "write", added=text if is_content_known else ""
        )
    if program in ("rm", "unlink", "truncate"):
        yield from (FileEdit(step, path, "delete") for path in operands)
    elif program in ("mv", "cp") and len(operands) > 1:
        yield FileEdit(step, operands[-1], "unknown")
        if program == "mv":
            yield FileEdit(step, operands[0], "delete", added=operands[-1])
    elif program in ("apply_patch", "patch", "apply"):
        yield from list(_iter_patch_edits(step, text)) or [FileEdit(step, "", "unknown")]
    elif _edits_in_place(command):
        yield from _iter_sed_edits(step, [word for word in operands if word])
    elif program in INTERPRETERS and _FILE_WRITE_CODE.search(text):
        yield from (FileEdit(step, path, "unknown", added=text) for path in set(_FILE_NAME.findall(text)) or [""])


def _iter_sed_edits(step: int, operands: list[str]) -> Iterator[FileEdit]:
    paths = [word for word in operands[1:] if re.fullmatch(r"[\w./*-]+", word) and not word.endswith("/")][:20]
    for script in [word[:2000] for word in operands if word not in paths][:20]:
        substitutions = [
            [text.replace("\\n", "\n").replace("\\", "") for text in match.group(2, 3)]
            for match in _SUBSTITUTION.finditer(script)
        ]
        for path in paths:
            if substitutions:
                yield from (FileEdit(step, path, "replace", old, new) for old, new in substitutions)
            elif script.endswith("d"):
                yield FileEdit(step, path, "replace", removed=script)
            else:
                yield FileEdit(step, path, "unknown", added=script)
