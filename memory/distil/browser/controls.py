"""Distinguishes a page's fixed controls, whose labels a note may show, from controls that are labelled with data."""

import re

from memory.distil.browser.page_trees import PageElement, PageTree
from memory.distil.origins import ValueTracer
from memory.procedure import Control
from trajectories.analysis.language.clauses import find_name_verb
from trajectories.analysis.language.lexicon import INTERFACE_WORDS
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    get_content_stems,
    get_lemma,
    has_only_dictionary_words,
    is_dictionary_word,
    make_word_set,
    split_words,
)

INPUT_ROLES = make_word_set("textbox searchbox combobox spinbutton listbox slider")
_STATIC_LABEL_ROLES = INPUT_ROLES | make_word_set("tab columnheader switch")
_NAVIGATION_ROLES = make_word_set("navigation menubar contentinfo toolbar tablist")
_RECORD_ROLES = make_word_set("row article")
_MAX_LABEL_WORDS = 7
_LABEL_ANNOTATION = re.compile(r"^\[\w+\] | \(.*")
_REPEATED_PREFIX = re.compile(r"^(.+) \1\b")


def _is_interface_word(word: str) -> bool:
    return get_lemma(word) in INTERFACE_WORDS or word in INTERFACE_WORDS


def _is_vocabulary(label: str) -> bool:
    label_words = split_words(label)
    has_data_value = any(value.kind not in ("name", "quote") for value in find_values(label))
    all_words_known = all(
        is_dictionary_word(word) or _is_interface_word(word) or (word.isascii() and len(word) <= 3)
        for word in label_words
    )
    return 0 < len(label_words) <= _MAX_LABEL_WORDS and all_words_known and not has_data_value


def _trim_label(element: PageElement) -> str:
    """Return the label of `element` without help text, as in "Title This field is required." or "Save (Ctrl+S)"."""
    label = _REPEATED_PREFIX.sub(r"\1", _LABEL_ANNOTATION.sub("", element.label[:200]))
    parts = label.split()
    if element.role in INPUT_ROLES and label.endswith(".") and len(parts) > 3:
        help_index = next(
            (
                index
                for index, word in enumerate(parts)
                if index and word.istitle() and parts[index + 1 :][:1] and parts[index + 1].islower()
            ),
            len(parts),
        )
        label = " ".join(parts[:help_index])
    return label.rstrip(" .:")


def describe_control(page: PageTree, element: PageElement, tracer: ValueTracer) -> Control:
    ancestors = page.get_ancestors(element)
    label = _trim_label(element)
    role = "label" if element.role == "LabelText" else element.role.lower()
    if element.value and element.value == element.label:  # the input is labelled with its own value
        label = ""
    if element.role in INPUT_ROLES and not _is_vocabulary(re.sub(r"(?<!\d)\d{0,2}\??$", "", label)):
        # The label may be a word of another language. It becomes fixed only if independent runs agree on it.
        return Control(
            role=role, fixed=True, location=_describe_position(page, element, ancestors, tracer), candidate=label[:40]
        )
    if not label:
        return Control(role=role, fixed=True, location=_describe_position(page, element, ancestors, tracer))
    in_record = any(parent.role in _RECORD_ROLES for parent in ancestors)
    if _names_someone(label, page, tracer):
        if element.role in INPUT_ROLES:
            return Control(role=role, fixed=True, location=_describe_position(page, element, ancestors, tracer))
        return Control(role=role, label=label[:120], label_prefix=_extract_label_pattern(label, tracer))
    if element.role in _STATIC_LABEL_ROLES and (element.role in INPUT_ROLES or _is_vocabulary(label)):
        return Control(role=role, label=label, fixed=True)
    if _is_fixed(page, element, label, ancestors, tracer):
        in_row = in_record and element.role == "link"
        return Control(role=role, label=label, fixed=True, location="in the right row" if in_row else "")
    may_be_fixed = element.role in ("button", "tab", "link") and not in_record and not find_values(f"a {label.lower()}")
    return Control(
        role=role,
        label=label[:120],
        label_prefix=_extract_label_pattern(label, tracer),
        candidate=label[:40] if may_be_fixed else "",
    )


def _names_someone(label: str, page: PageTree, tracer: ValueTracer) -> bool:
    """Whether `label` has a word of the subject, of a value of the system prompt, or of a name in the page's prose."""
    provenance = tracer.provenance
    unknown_words = {word for word in split_words(label) if not provenance.is_environment_word(word)}
    if not unknown_words:
        return False
    if any(map(provenance.is_subject_word, unknown_words)):
        return True
    prose = (text for text in page.find_labels("StaticText") if not unknown_words.isdisjoint(split_words(text)))
    names = (span.text for text in prose if _is_prose(text) for span in find_values(text) if span.kind == "name")
    return any(not unknown_words.isdisjoint(split_words(name)) for name in names)


def _is_prose(text: str) -> bool:
    """Whether `text` is in sentence case or addresses someone, so that a capital letter in it marks a name."""
    return "," in text or any(word.islower() for word in text.split())


def _is_fixed(
    page: PageTree, element: PageElement, label: str, ancestors: list[PageElement], tracer: ValueTracer
) -> bool:
    if not _is_vocabulary(label) or element.role in ("option", "radio"):
        return False
    label_words = [word for word in split_words(label) if word not in FUNCTION_WORDS] or split_words(label)
    starts_with_verb = find_name_verb(label_words[0]) is not None
    words_after_verb = label_words[1:] if starts_with_verb else label_words
    content_stems = get_content_stems(word for word in words_after_verb if not _is_interface_word(word))
    task_words = tracer.task.parse.words
    if content_stems & get_content_stems(word.text for word in task_words if word.value):
        return False
    if not content_stems:
        return True
    if any(parent.role in _RECORD_ROLES or parent.role == "heading" for parent in ancestors):
        return page.find_labels(element.role).count(element.label) > 1 and (
            starts_with_verb or element.role == "button"
        )
    # A button that opens a menu is often labelled with the name of the user who is signed in.
    opens_menu = "haspopup" in element.attributes.lower() or "expanded" in element.attributes
    is_command_button = element.role == "button" and not opens_menu and (len(label_words) == 1 or not label.istitle())
    if starts_with_verb or is_command_button:
        return True
    if content_stems & get_content_stems(word.text for word in task_words) and not any(
        map(_is_interface_word, label_words)
    ):
        return False
    is_navigation_link = element.role == "link" and any(parent.role in _NAVIGATION_ROLES for parent in ancestors)
    return is_navigation_link or element.role == "checkbox" or any(map(_is_interface_word, label_words))


def _extract_label_pattern(label: str, tracer: ValueTracer) -> str:
    """Return the interface word of a `label` that is otherwise data, such as "Edit …" or "… comments", or ""."""
    parts = label.split()
    task_value_stems = get_content_stems(word.text for word in tracer.task.parse.words if word.value)
    if len(parts) > 1 and _is_interface_word(parts[-1].lower()) and parts[0].isdigit():
        return f"… {parts[-1]}"
    starts_with_verb = len(parts) > 1 and parts[0].isalpha() and find_name_verb(parts[0].lower())
    if starts_with_verb and task_value_stems.isdisjoint(get_content_stems(split_words(parts[0]))):
        return f"{parts[0]} …"
    return ""


def find_column_heading(page: PageTree, element: PageElement, tracer: ValueTracer) -> str:
    """Return the heading of the table column that contains `element`, or "" if there is none that may be shown."""
    chain = [element, *page.get_ancestors(element)]
    roles = [parent.role for parent in chain]
    if "row" not in roles[1:] or "table" not in roles:
        return ""
    row_index = roles.index("row", 1)
    row, cell = chain[row_index], chain[row_index - 1]
    column = sum(
        other.depth == cell.depth and other.line_index < cell.line_index for other in page.get_descendants(row)
    )
    table_elements = page.get_descendants(chain[roles.index("table")])
    headings = [other.label for other in table_elements if other.role == "columnheader"]
    heading = headings[column] if column < len(headings) else ""
    return heading if _is_vocabulary(heading) and not _names_someone(heading, page, tracer) else ""


def _describe_position(page: PageTree, element: PageElement, ancestors: list[PageElement], tracer: ValueTracer) -> str:
    """Describe an `element` without a usable label by its column heading or by the preceding text."""
    roles = [parent.role for parent in ancestors]
    if "row" in roles[1:] and "table" in roles:
        heading = find_column_heading(page, element, tracer)
        return heading and f'under "{heading}"'
    preceding_elements = (
        page.parse_element(line_index)
        for line_index in range(element.line_index - 1, max(-1, element.line_index - 4), -1)
    )
    text = next(
        (_trim_label(other) for other in preceding_elements if other and other.label and other.role != "option"), ""
    )
    is_interface_text = (
        has_only_dictionary_words(text) and _is_vocabulary(text) and any(map(_is_interface_word, split_words(text)))
    )
    return f'next to "{text}"' if is_interface_text and not _names_someone(text, page, tracer) else ""
