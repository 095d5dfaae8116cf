"""Finds the branches of a request: "if A, do X; otherwise do Y" and "do X unless A"."""

import re
from itertools import pairwise
from typing import NamedTuple

from trajectories.analysis.language.clauses import ParsedText, Verb, parse_text
from trajectories.analysis.language.lexicon import OBJECT_START_WORDS

_MARKER = re.compile(
    r"\b(?:(?P<alternative>otherwise(?!,? if\b)|(?:or |(?<=[,;.] ))else(?!,? if\b)|if not(?=\s*[,:])"
    r"|if (?:it|they|he|she|there) (?:do|does|is|are|has|have)(?: not|n['’]t)(?=\s*,))"
    r"|(?P<consequence>if so)"
    r"|only (?:when|once|after)|provided that|as long as"
    r"|(?<!even )(?<!as )(?:(?:only|else|otherwise),? )?(?:if|in case(?! of)|(?P<unless>unless)))\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"(?:at all )?possible|you (?:can|could|would|like|please|don['’]t mind)|that['’]s (?:ok|okay)", re.I
)
# "Check if…" and "let me know if…" introduce a question, not a branch.
_INDIRECT_QUESTION = re.compile(
    r"\b(?:check|see|ask|know|tell \w+|wonder\w*|sure|out|verify|confirm|determine) $", re.I
)
_CONDITION_END = re.compile(r",\s(?:then\s)?|\sthen\s|:\s")
_PART_SEPARATOR = re.compile(r"(?:[;,]|\b(?:and|but|then))\s*$", re.IGNORECASE)
_CONJUNCTION = re.compile(r"; |,? (?:and then|and|but|then) ")
_TOKEN = re.compile(r"\w+")
_MAX_BRANCHES = 8
_MAX_CONDITION_LENGTH = 200


class Branch(NamedTuple):
    # The character range of the instruction, and the start of the whole branch including a leading condition.
    start: int
    end: int
    full_start: int
    text: str
    verbs: list[Verb]
    # Each condition in the request's words, with the truth value that selects this branch.
    conditions: list[tuple[str, bool]]


def find_branches(request: ParsedText) -> list[Branch]:
    branches: list[Branch] = []
    # The request's text with its values masked, so that a quoted "if" or comma is not syntax.
    characters = list(request.text)
    for value in request.values:
        characters[value.start : value.end] = "_" * (value.end - value.start) if value.kind != "name" else value.text
    masked = "".join(characters)
    for index, (start, end) in enumerate(request.sentences):
        markers = [
            marker
            for marker in _MARKER.finditer(masked, start, end)
            if not _INDIRECT_QUESTION.search(masked, max(start, marker.start() - 20), marker.start())
        ][: _MAX_BRANCHES - len(branches)]
        for position, (marker, following) in enumerate(pairwise([*markers, None])):
            if marker:
                previous_start = start if marker.start() - start > 3 or not index else request.sentences[index - 1][0]
                span = (previous_start if not position else marker.start(), following.start() if following else end)
                if branch := _parse_branch(request.text, masked, marker, span, branches):
                    branches.append(branch)
    return branches


def _parse_branch(
    text: str, masked: str, marker: re.Match[str], span: tuple[int, int], earlier: list[Branch]
) -> Branch | None:
    """`span` runs from the start of the text that precedes `marker` to the next marker or the sentence's end."""
    preceding_start, end = span
    start, full_start = marker.end(), marker.start()
    conditions = _negate_chain(earlier) if re.match(r"(?:or )?else|otherwise", marker[0], re.IGNORECASE) else []
    if marker["alternative"] or marker["consequence"]:
        conditions = _negate_chain(earlier) if marker["alternative"] else []
        question = _trim_phrase(re.split(r"\b(?:whether|if) ", text[preceding_start : marker.start()])[-1])
        conditions = conditions or ([(question, bool(marker["consequence"]))] if question else [])
    else:
        separator = _CONDITION_END.search(masked, marker.end(), end)
        preceding = masked[preceding_start : marker.start()]
        is_leading = not preceding.strip() or preceding.rstrip()[-1] in ".!?" or bool(_PART_SEPARATOR.search(preceding))
        if separator and is_leading and _trim_phrase(masked[separator.end() : end]):
            condition, start = text[marker.end() : separator.start()], separator.end()
        elif is_leading and (verb_start := _find_unpunctuated_instruction(masked, marker.end(), end)):
            condition, start = text[marker.end() : verb_start], verb_start
        else:
            condition = text[marker.end() : separator.start() if separator else end]
            conjunctions = list(_CONJUNCTION.finditer(masked, preceding_start, max(0, marker.start() - 2)))
            full_start = start = conjunctions[-1].end() if conjunctions else preceding_start
            end = marker.start()
        if _COURTESY.fullmatch(_trim_phrase(condition)):
            return None
        conditions.append((_trim_phrase(condition), not marker["unless"]))
    if not conditions or not conditions[-1][0] or not _trim_phrase(text[start:end]):
        return None
    full_end = end if full_start < start else span[1]
    verbs = parse_text(text[start:end].lstrip(" ,:")).verbs
    return Branch(start, end, full_start, _trim_phrase(text[full_start:full_end]), verbs, conditions)


def _find_unpunctuated_instruction(masked: str, start: int, end: int) -> int | None:
    """Return the offset of "refund it" in "if it is paid refund it": the first write verb that has an object."""
    words = list(_TOKEN.finditer(masked, start, min(end, start + _MAX_CONDITION_LENGTH)))
    for word, following in pairwise(words[2:]):
        is_object = following[0] in OBJECT_START_WORDS or following[0].startswith("_")
        if is_object and any(clause.is_imperative for clause in parse_text(f"{word[0]} it").clauses):
            return word.start()
    return None


def _negate_chain(earlier: list[Branch]) -> list[tuple[str, bool]]:
    """Return the conditions under which the last of `earlier`, and each branch that it follows, is not taken."""
    if not earlier:
        return []
    *outer_conditions, (condition, expected) = earlier[-1].conditions
    return [*outer_conditions, (condition, not expected)]


def _trim_phrase(text: str) -> str:
    return re.sub(r"\s+(?:and|but|or)$", "", text.strip(" \n,;:.!?"))
