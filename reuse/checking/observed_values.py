"""The values in a run's instructions, user messages and tool results. The agent's own output is excluded."""

import re
from calendar import monthrange
from collections.abc import Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote_plus

from memory.distil.browser.page_trees import PageTree, is_page
from reuse.checking.user_turns import UserTurn, list_user_turns
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.months import MONTH_NAMES
from trajectories.analysis.language.words import LETTER, UNSPACED_SCRIPTS, contains_whole_value, normalize_text
from trajectories.formats import TooLargeError
from trajectories.formats.marker import strip_notes
from trajectories.run import Call, Step

_NUMBER = re.compile(r"[$€£¥]?(\d[\d,]{0,20})(?:\.(\d{1,10}))?")
_URL = re.compile(r"(?:https?://(?:www\.)?|www\.)(\S+?)/?")
_DATE = re.compile(r"([12]\d{3})-(0[1-9]|1[0-2])-([0-3]\d)")
_PATH = re.compile(r"(?:\.{1,2}|[\w~-]*)(?:/[\w.@-]+){1,20}/?")
_SEPARATORS = re.compile(r"[\W_]+")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\[nrt]")
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|{LETTER}+")
_MIN_COMPACT_VALUE_LENGTH = 6
# Building the word index costs about as much as this many substring searches.
_MAX_UNINDEXED_SEARCHES = 40
_MAX_USER_TEXT_LENGTH = 100_000
# A few seconds of substring search.
_MAX_SEARCHED_CHARACTERS = 4_000_000_000


def _enforce_search_limit(search_count: int, text: str) -> None:
    if search_count * len(text) > _MAX_SEARCHED_CHARACTERS:
        raise TooLargeError(
            f"Cannot look up {search_count:,} or more values in {len(text):,} characters of `messages`."
        )


class _SearchableText:
    """Normalized text, searched by substring at first and through a word index after _MAX_UNINDEXED_SEARCHES."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.search_count = self.scan_count = 0

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    def contains_value(self, value: str) -> bool:
        self.search_count += 1
        if self.search_count > _MAX_UNINDEXED_SEARCHES and not self._words.issuperset(_WORD.findall(value)):
            return False
        self.scan_count += 1
        _enforce_search_limit(self.scan_count, self.text)
        return contains_whole_value(self.text, value)


class ObservedValues:
    def __init__(self, instructions: Sequence[str], observation: str, steps: Sequence[Step]) -> None:
        """`instructions` are the task, and then any system prompts."""
        self.task, self.observation, self.steps = "".join(instructions[:1]), observation, steps
        self.calls = [step for step in steps if isinstance(step, Call) and step.result is not None]
        user_messages = [step.text for step in steps if not isinstance(step, Call) and step.role == "user"]
        self.user_text = normalize_text("\n".join(map(strip_notes, [*instructions, *user_messages, ""])))

    @cached_property
    def turns(self) -> list[UserTurn]:
        return list_user_turns(self.task, self.steps)

    @cached_property
    def page(self) -> PageTree | None:
        """The browser's current page."""
        latest_first = [*(call.result or "" for call in reversed(self.calls[-3:])), self.observation]
        return next((PageTree(text) for text in latest_first[:3] if is_page(text)), None)

    @cached_property
    def _full_text(self) -> _SearchableText:
        return _SearchableText(
            normalize_text("\n".join([self.user_text, self.observation, *map(_get_result_text, self.calls)]))
        )

    @cached_property
    def _decoded_text(self) -> _SearchableText:
        lines = (line for line in self._full_text.text.split("\n") if "\\" in line or "%" in line or "+" in line)
        unescaped = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", "\n".join(lines))
        return _SearchableText(normalize_text(unquote_plus(unescaped.replace("\\", ""), errors="ignore")))

    @cached_property
    def _recent_text(self) -> _SearchableText:
        """The user text and the latest result. Most values occur here, which avoids normalizing the full run."""
        return _SearchableText(
            "\n".join(
                [
                    self.user_text[:_MAX_USER_TEXT_LENGTH].rpartition("\n")[0],
                    *map(normalize_text, map(_get_result_text, self.calls[-1:])),
                ]
            )
        )

    @cached_property
    def _compact_user_text(self) -> str:
        return _SEPARATORS.sub("", self.user_text[-_MAX_USER_TEXT_LENGTH:])

    def contains_value(self, value: str) -> bool:
        """Whether the run has observed `value`, possibly in another format."""
        value = normalize_text(value).strip().lstrip("#@")
        if not value or self._recent_text.contains_value(value) or self._full_text.contains_value(value):
            return True
        if any(
            map(self._full_text.contains_value, _iter_alternative_formats(value))
        ) or self._decoded_text.contains_value(value):
            return True
        if _PATH.fullmatch(value):  # a path may be joined from a directory and its listed entries
            return all(map(self._full_text.contains_value, filter(None, value.strip(".~").split("/"))))
        # Users vary the spacing and punctuation of long numbers and names.
        compact_value = _SEPARATORS.sub("", value)
        return len(compact_value) >= _MIN_COMPACT_VALUE_LENGTH and self._matches_with_separators(compact_value)

    def _matches_with_separators(self, compact_value: str) -> bool:
        if len(compact_value) > 40 or compact_value not in self._compact_user_text:
            return False
        return bool(
            re.search(
                r"(?<![^\W_])" + r"[\W_]{0,3}".join(compact_value) + r"(?![^\W_])",
                self.user_text[-_MAX_USER_TEXT_LENGTH:],
            )
        )


def _iter_alternative_formats(value: str) -> Iterator[str]:
    if number := _NUMBER.fullmatch(value):
        integer, fraction = int(number[1].replace(",", "")), (number[2] or "").rstrip("0")
        suffixes = [f".{fraction}", f".{fraction}0"] if fraction else ["", ".0", ".00"]
        yield from (f"{digits}{suffix}" for digits in (integer, f"{integer:,}") for suffix in suffixes)
    elif url := _URL.fullmatch(value):
        yield url[1]
    elif match := _DATE.fullmatch(value):
        year, month, day = match[1], int(match[2]), int(match[3])
        yield from (f"{month}/{day}/{year}", f"{month:02}/{day:02}/{year}", f"{day:02}/{month:02}/{year}")
        month_name = MONTH_NAMES[month - 1].lower()
        for name in (month_name, month_name[:3]):
            for ordinal in (f"{day}{ordinal_suffix}" for ordinal_suffix in ("", "st", "nd", "rd", "th")):
                yield from (f"{name} {ordinal}", f"{ordinal} {name}", f"{ordinal} of {name}")
            if day in (1, monthrange(int(year), month)[1]):  # a month implies its first and last days
                yield f"{name} {year}"


def _get_result_text(call: Call) -> str:
    """Return the result of `call`. Arguments echoed in an error are removed, because they are not observations."""
    result = call.result or ""
    if call.error and not is_page(result):
        arguments = dict.fromkeys(map(str, iter_leaves(call.args)))
        _enforce_search_limit(len(arguments), result)
        for argument in arguments:
            result = result.replace(argument, " ") if len(argument) > 3 else result
    return result
