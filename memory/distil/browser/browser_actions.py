"""Extracts the actions of a browser run, without failed calls, navigation cycles and retries."""

import re
from dataclasses import dataclass

from memory.distil.browser.controls import INPUT_ROLES, describe_control
from memory.distil.browser.page_trees import PageElement, PageTree, is_page
from memory.distil.limits import enforce_limit
from memory.distil.origins import ValueTracer
from memory.procedure import Control
from trajectories.analysis.call_classifier import classify_calls
from trajectories.analysis.language.clauses import find_name_verb
from trajectories.analysis.language.words import make_word_set, split_identifier, split_words
from trajectories.run import Call, Run

_ELEMENT_PARAMETERS = make_word_set("bid id ref index element selector target uid")
_COMMIT_WORDS = make_word_set("save ok confirm commit yes publish checkout")
_READ_ONLY_WORDS = make_word_set("filter filters search clear close columns toggle dropdown")
_MAX_ACTIONS = 2_000


@dataclass
class BrowserAction:
    step_number: int
    call: Call
    page_before: PageTree
    page_after: PageTree
    is_answer: bool
    element_parameter: str = ""
    element: PageElement | None = None
    control: Control | None = None

    @property
    def target(self) -> tuple[str, ...]:
        control = self.control
        return (control.role, control.label or control.label_prefix or control.location) if control else ()

    @property
    def signature(self) -> tuple[str, ...]:
        """Equal for actions that perform the same operation, possibly on different data."""
        control = self.control
        if not control:
            return (self.call.tool,)
        return (self.call.tool, *self.target) if control.fixed else (self.call.tool, control.role)

    @property
    def enters_text(self) -> bool:
        text_parameters = [
            name for name in self.call.args if name != self.element_parameter and "key" not in split_identifier(name)
        ]
        return bool(self.element and self.element.role in INPUT_ROLES and text_parameters)

    @property
    def commits(self) -> bool:
        """Whether the action clicks a button that performs a write."""
        if not self.control or self.control.role != "button" or self.enters_text:
            return False
        label = self.control.label if self.control.fixed else self.control.label_prefix
        label_words = split_words(label)
        verb = find_name_verb(label_words[0]) if label_words else None
        is_write = bool(verb and verb.is_write) or not _COMMIT_WORDS.isdisjoint(label_words[:1])
        return is_write and (
            _READ_ONLY_WORDS.isdisjoint(label_words) or (label_words[0] == "close" and len(label_words) > 1)
        )


def uses_browser(run: Run) -> bool:
    results = [call.result or "" for _, call in run.iter_calls()][:5]
    return any(map(is_page, [run.observation, *results]))


def extract_browser_actions(run: Run, tracer: ValueTracer) -> list[BrowserAction]:
    page = PageTree(run.observation)
    actions: list[BrowserAction] = []
    kinds = classify_calls(run)
    for step_number, call in run.iter_calls():
        page_after = PageTree(call.result) if call.result and is_page(call.result) else page
        action = BrowserAction(step_number, call, page, page_after, kinds[step_number] == "answer")
        page = page_after
        if kinds[step_number] != "scratch":
            enforce_limit(len(actions) + 1, _MAX_ACTIONS, "browser actions")
            tracer.budget.spend(characters=20 * len(action.page_before.text))
            _resolve_target(action, tracer)
            # A call that reports an error still counts as successful if the page changed.
            page_unchanged = call.error and page_after.state_hash == action.page_before.state_hash
            element_missing = call.error and action.element_parameter and not action.element
            if not page_unchanged and not element_missing:
                actions.append(action)
    return _remove_retries(_remove_cycles(actions))


def _resolve_target(action: BrowserAction, tracer: ValueTracer) -> None:
    for name, value in action.call.args.items():
        if not _ELEMENT_PARAMETERS.isdisjoint(split_identifier(name)) and re.fullmatch(r"[a-zA-Z]{0,3}\d+", str(value)):
            action.element_parameter, action.element = name, action.page_before.find_element(str(value))
            action.control = (
                describe_control(action.page_before, action.element, tracer)
                if action.element
                else Control(role="element")
            )
            return


def _remove_cycles(actions: list[BrowserAction]) -> list[BrowserAction]:
    """Remove each sequence of actions that returns to its starting page without a write or text input."""
    remaining: list[BrowserAction] = []
    for action in actions:
        remaining.append(action)
        if action.commits or action.enters_text or action.is_answer:
            continue
        if action.page_after.state_hash == action.page_before.state_hash:
            continue
        for index in range(len(remaining) - 2, -1, -1):
            earlier = remaining[index]
            if earlier.commits or earlier.enters_text:
                break
            returns_to_url = earlier.page_before.url == action.page_after.url != action.page_before.url
            left_and_returned = returns_to_url and earlier.page_after.url != action.page_after.url
            if left_and_returned or earlier.page_before.state_hash == action.page_after.state_hash:
                del remaining[index:]
                break
    return remaining


def _remove_retries(actions: list[BrowserAction]) -> list[BrowserAction]:
    """Remove actions that a later action on the same control supersedes, such as opening a select list."""
    remaining = []
    is_retried = False
    for index, action in enumerate(actions):
        later_actions = []
        for other in actions[index + 1 : index + 12]:
            if other.commits:
                break
            later_actions.append(other)
        same_element_actions = [
            other
            for other in later_actions
            if other.element and action.element and other.element.id == action.element.id
        ]
        has_later_input = any(other.enters_text and other.target == action.target for other in same_element_actions)
        next_selects_option = bool(
            later_actions and later_actions[0].control and later_actions[0].control.role in ("option", "menuitem")
        )
        is_failed_option = bool(action.control and action.control.role == "option" and action.call.error)
        is_resubmitted = is_retried and any(other.target == action.target for other in later_actions)
        is_unlabelled = (
            action.target[1:] == ("",) and not action.enters_text and action.page_before.url == action.page_after.url
        )
        is_retried = has_later_input and not (next_selects_option and action.enters_text)
        if not (is_retried or is_resubmitted or is_failed_option or is_unlabelled):
            remaining.append(action)
    return remaining
