"""Says what a browser run's last page showed of its success. Without such evidence there is no verification."""

import re
from collections.abc import Collection, Sequence

from memory.distil.browser.browser_actions import BrowserAction
from memory.distil.browser.browser_urls import UrlTemplater
from memory.distil.browser.controls import describe_control, find_column_heading
from memory.distil.browser.page_trees import PageElement
from memory.distil.output_masking import MASK, mask_values, quote_output
from memory.distil.procedure_builder import ProcedureBuilder, extract_scalars
from memory.distil.request_templates import is_generic_word
from memory.procedure import StepAssertion
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    normalize_text,
    split_words,
)

_SUCCESS_MESSAGE = re.compile(r"\b(?:success\w*|saved|created|updated|submitted|added|cancell?ed|deleted|sent)\b", re.I)
_NUMERIC_FIELD = re.compile(r"(?:^|[.,] )([A-Z][a-z]+): \W?\d")
_MAX_FIELDS = 3
_MAX_ANSWER_VALUES = 5
_MAX_ANSWER_ELEMENTS = 10
_MAX_QUOTE_LENGTH = 80


class PageVerifier:
    def __init__(
        self,
        builder: ProcedureBuilder,
        actions: Sequence[BrowserAction],
        source_values: Collection[str],
        urls: UrlTemplater,
    ) -> None:
        self._builder, self._actions, self._source_values, self._urls = builder, actions, source_values, urls

    def build_verification(self) -> list[StepAssertion]:
        commits = [action for action in self._actions if action.commits]
        action = (commits or [action for action in self._actions if not action.is_answer])[-1]
        if commits:
            observation = (
                self._describe_message(action)
                or self._describe_inputs(action)
                or self._describe_button(action)
                or self._describe_url(action)
            )
        else:
            observation = self._describe_answer(action) or self._describe_fields(action) or self._describe_url(action)
        step = self._builder.actions[action.step_number]
        assertion = StepAssertion(step=step.id, text=f"After {{step}} {observation}.", evidence=step.evidence)
        return [assertion] if observation else []

    def _describe_message(self, action: BrowserAction) -> str:
        labels_before = {*action.page_before.find_labels("StaticText"), *action.page_before.find_labels("alert")}
        labels_after = action.page_after.find_labels("alert") + action.page_after.find_labels("StaticText")
        controls = (other.control for other in self._actions if other.control and other.control.fixed)
        label_words = {word for control in controls for word in split_words(control.label) if len(word) > 3}
        messages = (
            quote_output(text, self._source_values, self._builder.provenance, label_words)
            for text in labels_after
            if text not in labels_before and _SUCCESS_MESSAGE.search(text) and 2 < len(text.split()) < 12
        )
        message = next(filter(None, messages), "")
        return message and f'the page says "{message}"'

    def _describe_inputs(self, action: BrowserAction) -> str:
        """Name the inputs whose text became the page's content."""
        page_text = normalize_text(
            "\n".join(
                label for role in ("heading", "link", "StaticText") for label in action.page_after.find_labels(role)
            )
        )
        labels = dict.fromkeys(
            f'"{other.control.label}"'
            for other in self._actions
            if other.enters_text
            and other.control
            and other.control.label
            and other.page_after.url == action.page_before.url
            for text in extract_scalars({**other.call.args, other.element_parameter: None})[:1]
            if len(text) > 3 and normalize_text(text[:60]) in page_text
        )
        has_left_form = action.page_after.url != action.page_before.url
        return f"a new page shows what you entered in {' and '.join(labels)}" if labels and has_left_form else ""

    def _describe_button(self, action: BrowserAction) -> str:
        """Name the label that the clicked button changed to, as "Subscribe" changes to "Unsubscribe"."""
        element = action.page_after.find_element(action.element.id) if action.element else None
        if not (element and action.element and action.page_after.url == action.page_before.url):
            return ""
        control = describe_control(action.page_after, element, self._builder.tracer)
        label = control.label if control.fixed else control.label_prefix
        is_changed = element.role == "button" and element.label != action.element.label
        if not (is_changed and label):
            return ""
        self._builder.vocabulary.append(label)
        return f'the button reads "{label}"'

    def _describe_url(self, action: BrowserAction) -> str:
        path = self._urls.describe_path(action.page_after.url)
        is_new = action.page_after.url.partition("?")[0] != action.page_before.url.partition("?")[0]
        return f"the URL's path is {path}" if path and is_new else ""

    def _describe_answer(self, action: BrowserAction) -> str:
        """Name the column or quote the text in which the page showed a value of the run's answer."""
        answers = (text for other in self._actions if other.is_answer for text in extract_scalars(other.call.args))
        values = [value for text in answers for value in (text, *(span.text for span in find_values(text[:500])))]
        task_text = self._builder.tracer.task.normalized_text
        for value in [normalize_text(value) for value in values][:_MAX_ANSWER_VALUES]:
            if contains_whole_value(task_text, value):
                continue
            line_indexes = [index for index, line in enumerate(action.page_after.lines) if value in line.lower()]
            elements = [
                element
                for element in map(action.page_after.parse_element, line_indexes)
                if element and contains_whole_value(normalize_text(element.label), value)
            ]
            descriptions = {self._describe_element(action, element) for element in elements[:_MAX_ANSWER_ELEMENTS]}
            # A value that occurs in several positions does not show which one the agent read.
            if len(descriptions) == 1 and (description := descriptions.pop()):
                return description
        return ""

    def _describe_fields(self, action: BrowserAction) -> str:
        """Name the fields, as in "Total: 12", that were not on the first page and that show a number now."""
        first_fields, last_fields = (
            dict.fromkeys(
                name
                for label in page.find_labels("StaticText")
                for name in _NUMERIC_FIELD.findall(label)
                if is_generic_word(name.lower())
            )
            for page in (self._actions[0].page_before, action.page_after)
        )
        names = [f'"{name}"' for name in last_fields if name not in first_fields]
        if not 0 < len(names) <= _MAX_FIELDS:
            return ""
        self._builder.vocabulary += names
        return f"the page shows a value for {' and '.join(names)}"

    def _describe_element(self, action: BrowserAction, element: PageElement) -> str:
        page, provenance = action.page_after, self._builder.provenance
        if heading := find_column_heading(page, element, self._builder.tracer):
            self._builder.vocabulary.append(heading)
            return f'the answer is in the column "{heading}"'
        text = element.label[:_MAX_QUOTE_LENGTH]
        quotation = mask_values(text, self._source_values, (), provenance.is_environment_word)
        is_informative = 0 < quotation.count(MASK) <= len(get_content_stems(split_words(quotation)))
        return f'the answer is in the text "{quotation}"' if is_informative and element.role == "StaticText" else ""
