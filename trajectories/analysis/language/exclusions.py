"""Finds the phrases of a request that forbid an action or protect an object."""

import re
from bisect import bisect_left
from typing import Literal, NamedTuple

from trajectories.analysis.language.clauses import ParsedText, WordToken
from trajectories.analysis.language.words import FUNCTION_WORDS, get_lemma, get_stem, make_word_set

# What follows the marker: a forbidden verb, a forbidden noun or gerund, or an object that must be preserved.
ExclusionKind = Literal["verb", "noun", "preserve"]

_PHRASE_START = r"(?:^|(?<=[,;:.!?(—–\n])|(?<= -)|(?<=\bbut)|(?<=\band)|(?<=\bplease)|(?<=\bjust)|(?<=\bwith))\s?"
_NOT = r"(?: not|n['’]?t)"
_MARKER = re.compile(
    rf"(?P<preserve>{_PHRASE_START}(?:keep|preserve|retain|leave(?! out| an? ))|\b(?:keeping|preserving|retaining)"
    rf"|\b(?:do{_NOT}|never|without) (?:touch|los)(?:e|ing)?)\b"
    # With a subject, "do not" is a statement unless it negates a wish or a need.
    rf"|(?P<verb>\b(?:do|does){_NOT} (?:want|need|wish|have to)|(?<!\bI )(?<!\bwe )(?<!\bthey )\bdo{_NOT}"
    rf"|\b(?:must|should|need){_NOT}|\bnothing (?:gets|is to|should|must)|\bnot to|\bno need to|{_PHRASE_START}never"
    r"|\b(?:I|we)(?:['’]ll| will| can)(?=(?: [\w'’]+){1,5} (?:myself|ourselves|later|manually)\b))\b"
    r"|(?P<noun>\b(?:without|avoid|skip|skipping|omit|leave out|hold off|refrain from|except|instead of|rather than"
    rf"|no need for)|{_PHRASE_START}(?:no|not))\b",
    re.IGNORECASE,
)
_PHRASE_END = re.compile(r"[,;:.!?)](?=\s|$)|[—–(\n]| - |\s(?:but|and|because|since|so|until|unless|if)\s", re.I)
_FILLER_WORDS = make_word_set("actually bother later manually myself ourselves anyone anybody needed required today")
# A finite auxiliary makes "no refund has arrived" a statement.
_AUXILIARIES = make_word_set("is are was were has have had")
_MAX_PHRASE_LENGTH = 120
_MAX_EXCLUSIONS = 20


class Exclusion(NamedTuple):
    start: int
    end: int
    text: str
    kind: ExclusionKind
    # The content words after the marker, without values.
    words: list[str]
    has_value: bool

    @property
    def stems(self) -> frozenset[str]:
        return frozenset(map(get_stem, self.words))


def find_exclusions(request: ParsedText) -> list[Exclusion]:
    """Return one entry per alternative: "don't tag or push" gives two, with the same span."""
    word_starts = [word.start for word in request.words]
    exclusions: list[Exclusion] = []
    for marker in _MARKER.finditer(request.text):
        if len(exclusions) >= _MAX_EXCLUSIONS:
            break
        first_word = request.words[bisect_left(word_starts, marker.start())]
        if first_word.value and first_word.value.kind != "name":
            continue
        limit = min(len(request.text), marker.end() + _MAX_PHRASE_LENGTH)
        boundary = _PHRASE_END.search(request.text, marker.end(), limit)
        end = boundary.start() if boundary else limit
        words = request.words[bisect_left(word_starts, marker.end()) : bisect_left(word_starts, end)]
        kind: ExclusionKind = "preserve" if marker["preserve"] else "verb" if marker["verb"] else "noun"
        if _is_statement(first_word.text, words):
            continue
        for alternative in _split_alternatives(words):
            content_words = [
                word.text
                for word in alternative
                if not word.value and word.text not in FUNCTION_WORDS and word.text not in _FILLER_WORDS
            ]
            if content_words:
                text, has_value = request.text[first_word.start : end], any(word.value for word in alternative)
                exclusions.append(Exclusion(first_word.start, end, text, kind, content_words, has_value))
    return exclusions


def remove_exclusions(text: str, exclusions: list[Exclusion]) -> str:
    """Return `text` with each of `exclusions` replaced by spaces, which preserves all offsets."""
    for exclusion in exclusions:
        text = text[: exclusion.start] + " " * (exclusion.end - exclusion.start) + text[exclusion.end :]
    return text


def _is_statement(marker_word: str, words: list[WordToken]) -> bool:
    """Whether the phrase reports a fact, or is a double negation such as "don't forget to push"."""
    texts = [word.text for word in words]
    if not texts or texts[0] in ("forget", "fail", "hesitate", "skip", "omit", "only", "just"):
        return True
    if marker_word == "no":
        return not _AUXILIARIES.isdisjoint(texts) and texts[-1] not in ("needed", "required", "necessary")
    is_past_tense = get_lemma(texts[0]) != texts[0] and not texts[0].endswith(("ing", "s"))
    return marker_word in ("never", "not") and is_past_tense


def _split_alternatives(words: list[WordToken]) -> list[list[WordToken]]:
    alternatives: list[list[WordToken]] = [[]]
    for word in words:
        if word.text in ("or", "nor"):
            alternatives.append([])
        else:
            alternatives[-1].append(word)
    return alternatives
