"""Classifies a run's calls by kind. A call is treated as a write unless it is certainly read-only."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from trajectories.analysis.call_classifier import classify_access
from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_commands import ShellCommand, iter_commands
from trajectories.run import Call, Message, Run

type CallKind = Literal["read", "write", "shell", "file", "ui", "answer", "scratch"]


_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SCRATCH_WORDS = make_word_set("think thought plan todo todowrite todoread noop wait sleep")
_ANSWER_WORDS = make_word_set("answer finish done submit report infeasible final task")
_SHELL_WORDS = make_word_set("bash shell sh terminal exec execute command cmd run zsh")
_EDITOR_WORDS = make_word_set("edit editor write create replace patch insert append delete remove")
_UI_ACTION_WORDS = make_word_set("click fill press hover scroll goto go navigate type")
_UI_TOOL_WORDS = make_word_set("browser computer keyboard mouse tab")
_UI_ELEMENT_PARAMETERS = make_word_set("bid ref selector element xpath coordinate")
_PATH_PARAMETERS = ("file_path", "path", "filename", "file", "filepath", "target_file", "notebook_path", "filePath")
_CURL_WRITE_OPTION = re.compile(r"(?:-X)?(?:POST|PUT|PATCH|DELETE)\Z|-[dFT]|--(?:data|json|form|upload)")


@lru_cache(maxsize=4096)
def split_tool_name(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _NAME_WORD.findall(name.rpartition("__")[2][:200]))


@dataclass
class ClassifiedCall:
    step: int
    raw: Call
    # The tool's description, if the trace has one.
    description: str = ""

    @property
    def result(self) -> str:
        return self.raw.result or ""

    @property
    def tool_name(self) -> str:
        return self.raw.tool[:80]

    @property
    def succeeded(self) -> bool:
        return self.raw.result is not None and not self.raw.error

    @cached_property
    def argument_text(self) -> str:
        return "\n".join(iter_leaf_strings(self.raw.args))

    @cached_property
    def path(self) -> str:
        return next((value for name in _PATH_PARAMETERS if isinstance(value := self.raw.args.get(name), str)), "")

    @cached_property
    def commands(self) -> list[ShellCommand]:
        args = self.raw.args
        if _SHELL_WORDS.isdisjoint(split_tool_name(self.raw.tool)):
            return []
        script = next((args[name] for name in ("command", "cmd", "script", "keystrokes", "input") if name in args), "")
        if isinstance(script, list):
            words = list(iter_leaf_strings(script))
            script = words[-1] if words[1:2] in (["-c"], ["-lc"]) else " ".join(words)
        return list(iter_commands(script)) if isinstance(script, str) else []

    @property
    def _is_http_request(self) -> bool:
        first, *others = self.commands
        only_filters_follow = all(command.program in ("jq", "head") for command in others)
        return first.program == "curl" and not first.output_files and only_filters_follow

    @cached_property
    def kind(self) -> CallKind:
        words, args = split_tool_name(self.raw.tool), self.raw.args
        if self.commands:
            return _classify_http_request(self.commands[0]) if self._is_http_request else "shell"
        has_ui_name = not _UI_ACTION_WORDS.isdisjoint(words[:1]) or not _UI_TOOL_WORDS.isdisjoint(words)
        if has_ui_name or not _UI_ELEMENT_PARAMETERS.isdisjoint(args):
            return "ui"
        if not _SCRATCH_WORDS.isdisjoint(words[:1]) or words == ("take", "note"):
            return "scratch"
        has_answer_name = words[-2:] == ("to", "user") or (bool(words) and _ANSWER_WORDS.issuperset(words))
        if has_answer_name and len(args) < 2:
            return "answer"
        if not _EDITOR_WORDS.isdisjoint(words) and self._edits_file:
            return "file"
        return "read" if classify_access(self.raw, self.description) == "read" else "write"

    @property
    def _edits_file(self) -> bool:
        args = self.raw.args
        if "method" in args or args.get("command") == "view":
            return False
        return bool(self.path or {"edit", "patch"} & set(split_tool_name(self.raw.tool)))


def _classify_http_request(curl: ShellCommand) -> CallKind:
    return "write" if any(_CURL_WRITE_OPTION.match(word) for word in curl.words) else "read"


class ClassifiedRun:
    """A run's classified calls and derived texts, computed once for all checks."""

    def __init__(self, run: Run) -> None:
        self.run = run
        descriptions = {tool.name: tool.description for tool in run.tools}
        calls = (ClassifiedCall(number, call, descriptions.get(call.tool, "")) for number, call in run.iter_calls())
        self.calls = [call for call in calls if call.kind != "scratch"]
        self.user_turns = [(number, message.text) for number, message in run.iter_messages("user")]
        distinct_texts = dict.fromkeys([run.task, *(text for _, text in self.user_turns)])
        self.request_text = "\n".join(distinct_texts).lower().replace("’", "'")
        self.writes = self.filter_calls("write")

    def filter_calls(self, *kinds: CallKind) -> list[ClassifiedCall]:
        return [call for call in self.calls if call.kind in kinds]

    @cached_property
    def final_message(self) -> tuple[int, str]:
        """The step number and text of the agent's message after its last action, or (0, "") if there is none."""
        last_action_step = max((call.step for call in self.calls if call.kind != "answer"), default=0)
        answers = [
            (call.step, call.argument_text) for call in self.filter_calls("answer") if call.step > last_action_step
        ]
        messages = [
            (number, step.text)
            for number, step in enumerate(self.run.steps[last_action_step:], last_action_step + 1)
            if isinstance(step, Message) and step.role == "assistant"
        ]
        last_answer_with_text = [(number, text) for number, text in answers[-1:] if text]
        number, text = next(iter(last_answer_with_text + messages + answers), (0, ""))
        return number, text[:8000].replace("’", "'")

    @cached_property
    def observed_text(self) -> str:
        """The request, the initial observation and all call results, in lower case."""
        return "\n".join([self.request_text, self.run.observation, *(call.result for call in self.calls)]).lower()
