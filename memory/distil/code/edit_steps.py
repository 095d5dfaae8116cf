"""Builds the steps that edit files. Such a step is identified by its file, whichever tool made the edit."""

import re
from collections.abc import Sequence
from posixpath import basename, dirname, splitext

from memory.distil.code.call_detection import CodeCall
from memory.distil.code.literal_templates import is_personal_path
from memory.distil.code.shell.shell_lines import TEST_FILE
from memory.distil.code.shell.shell_operations import OperationAnalyzer
from memory.distil.code.vocabulary import EXTENSIONS
from memory.distil.limits import enforce_step_limit
from memory.procedure import EDIT_OPERATION, Action
from trajectories.analysis.language.words import FUNCTION_WORDS, contains_whole_value, normalize_text, split_identifier

_DOCUMENT_EXTENSIONS = (".md", ".rst")
_OLD_TEXT_PARAMETERS = ("old_string", "old_str", "search")
_DEFINED_NAME = re.compile(r"^[ \t]*(?:pub )?([A-Za-z_]\w{2,40})\?? ?[=:]", re.MULTILINE)
# A longer task, such as a bug report, quotes code.
_MAX_TASK_LENGTH = 400


class EditStepBuilder:
    def __init__(self, code_calls: Sequence[CodeCall], analyzer: OperationAnalyzer) -> None:
        self.literals, self.builder = analyzer.literals, analyzer.literals.builder
        first_edits = {
            path: step_number
            for step_number, path in reversed(analyzer.file_edits)
            if path and path not in analyzer.temporary_files
        }
        # The step number of each file's first edit, in run order.
        self.first_edit_steps = dict(sorted(first_edits.items(), key=lambda pair: pair[1]))
        enforce_step_limit(len(self.first_edit_steps))
        step_numbers = set(self.first_edit_steps.values())
        calls = {code_call.step_number: code_call for code_call in code_calls if code_call.step_number in step_numbers}
        self.edit_calls = {step_number: call for step_number, call in calls.items() if call.kind == "edit"}
        self._new_paths = {path for path, number in self.first_edit_steps.items() if self._is_new(path, calls[number])}

    def _is_new(self, path: str, code_call: CodeCall) -> bool:
        """Whether `code_call` writes the whole of a file that no earlier call names."""
        call = code_call.call
        if code_call.kind == "shell":
            writes_whole_file = bool(re.search(rf"(?<!>)> ?{re.escape(path)}", code_call.text))
        else:
            tool_words = {*split_identifier(call.tool), str(call.args.get("command"))}
            writes_whole_file = not tool_words.isdisjoint({"write", "create"}) or f"Add File: {path}" in str(call.args)
        earlier_calls = (other for number, other in self.builder.run.iter_calls() if number < code_call.step_number)
        return writes_whole_file and not any(
            isinstance(value, str) and value[-300:].endswith(basename(path))
            for other in earlier_calls
            for value in other.args.values()
        )

    def is_incidental(self, path: str) -> bool:
        """Whether runs of one job differ in `path`: a test, a document, a new file, or one named after a task value."""
        stem, extension = splitext(basename(path))
        is_task_specific = path in self._new_paths or normalize_text(stem) in self.literals.task_values
        return is_task_specific or extension in _DOCUMENT_EXTENSIONS or bool(TEST_FILE.search(path))

    def identify_step(self, step: Action, paths: Sequence[str]) -> None:
        keys = []
        for path in paths:
            relative_path = self.literals.to_relative_path(path)
            if self.literals.is_in_task(basename(path)) or is_personal_path(relative_path):
                relative_path = f"*{splitext(path)[1]}" if self.literals.is_in_task(basename(path)) else basename(path)
            elif path in self._new_paths:
                relative_path = f"{dirname(relative_path)}/*{splitext(path)[1]} {bool(TEST_FILE.search(path))}"
            keys.append(relative_path)
        step.id = self.builder.generate_step_id(EDIT_OPERATION, *sorted(keys))
        step.is_incidental = all(map(self.is_incidental, paths))
        if paths and all(map(TEST_FILE.search, paths)):
            step.remark = "cover the change with a test"

    def find_task_values(self, text: str, old_text: str = "") -> list[str]:
        """Return the task's values that `text` adds to `old_text`, and the names from the task that it defines."""
        task = self.literals.task
        if len(task.text) >= _MAX_TASK_LENGTH:
            return []
        values = [value.text for value in task.parse.values if value.kind != "path" and len(value.text) > 1]
        if old_text:
            names = _DEFINED_NAME.findall(text[:4_000])
            values += [name for name in names if name not in FUNCTION_WORDS and contains_whole_value(task.text, name)]
        return [
            value
            for value in dict.fromkeys(values)
            if contains_whole_value(text, value)
            and not any(contains_whole_value(other, value) for other in [old_text, *self.first_edit_steps])
        ]

    def add_steps(self, step_number: int) -> list[Action]:
        """Add one step for each file that the call edits first."""
        code_call = self.edit_calls[step_number]
        paths = [path for path in code_call.paths if self.first_edit_steps.get(path) == step_number]
        return [self._add_step(code_call, path, is_first=path == paths[0]) for path in dict.fromkeys(paths)]

    def _add_step(self, code_call: CodeCall, path: str, is_first: bool) -> Action:
        call, path_template = code_call.call, self.template_file(path)
        is_path_parameter = call.args.get(code_call.parameter) in code_call.paths
        args = {code_call.parameter: path_template if is_path_parameter else f"a patch to {path_template}"}
        old_text = next((str(call.args[name]) for name in _OLD_TEXT_PARAMETERS if name in call.args), "")
        is_prose = path.endswith(_DOCUMENT_EXTENSIONS) and len(self.first_edit_steps) > 1
        values = self.find_task_values(code_call.text, old_text) if is_first and not is_prose else []
        if placeholders := [self.literals.template_as_slot(value, "value") for value in values]:
            matching_names = (name for name, value in call.args.items() if value == code_call.text)
            text = placeholders[0] if code_call.text.strip() in values else f"… {' … '.join(placeholders)} …"
            if content_parameter := next(filter(str.isidentifier, matching_names), ""):
                args[content_parameter] = text
            else:
                args[code_call.parameter] += f" that writes {text}"
        step = self.builder.add_step(code_call.step_number, call, args, calls=EDIT_OPERATION, role="effect")
        self.identify_step(step, [path])
        return step

    def template_file(self, path: str, may_split: bool = True) -> str:
        """Return the template of `path`. Its value is the longest suffix of `path` that is in the task, if any.

        With `may_split`, the directory of a new file is a slot of its own, on which runs can agree.
        """
        parts = path.split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        task_suffix = next((suffix for suffix in suffixes if suffix and self.literals.is_in_task(suffix)), "")
        extension = path.rpartition(".")[2]
        kind = f".{extension} file" if extension in EXTENSIONS else "file"
        is_test = bool(TEST_FILE.search(path))
        name, relative_path = "test_file" if is_test else "file", self.literals.to_relative_path(path)
        directory = "" if is_personal_path(relative_path) else dirname(relative_path)
        if may_split and directory and path in self._new_paths and not task_suffix:
            directory_template = self.literals.template_as_slot(directory, "directory", is_scope_specific=True)
            file_template = self.literals.template_as_slot(basename(path), name, hint=f"name the new {kind}")
            return f"{directory_template}/{file_template}"
        hint = f"the {kind} that {'tests' if is_test else 'holds'} what the task is about"
        return self.literals.template_as_slot(task_suffix or relative_path, name, hint=hint, is_scope_specific=True)
