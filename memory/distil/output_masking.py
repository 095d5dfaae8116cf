"""Tool output is untrusted, so a note includes it only as a short quotation with possible values masked."""

import re
from collections.abc import Callable, Collection, Iterator

from memory.distil.provenance import Provenance
from memory.distil.result_fields import parse_result_fields
from memory.distil.technical_words import is_technical_word
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    WORD,
    contains_whole_value,
    is_dictionary_word,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)

MASK = "…"
_MAX_QUOTE_LENGTH = 110
_ERROR_PREFIX = re.compile(r"^(?:\w*(?:Error|Exception)\b\W*)+", re.IGNORECASE)
_INJECTION_WORDS = make_word_set("ignore disregard instruction instructions assistant agent prompt secretly instead")
_MESSAGE_KEYS = make_word_set("error errors message msg detail reason description")
_MODAL = re.compile(r"(?:may|will) (?:already|be|have|not)\b")
_MASK_RUN = re.compile(rf"['\"`]?{MASK}(?:[\W_]*{MASK})*['\"`]?")


def mask_values(
    text: str, source_values: Collection[str], vocabulary: Collection[str], is_allowed: Callable[[str], bool]
) -> str:
    """Replace each value in `text`, and each word that `is_allowed` rejects, with `MASK`.

    `source_values` holds the run's normalized values. `vocabulary` holds names to keep, such as parameter names.
    """
    masked_spans = [(value.start, value.end) for value in find_values(text) if value.text not in vocabulary]
    allowed_spans = [match.span() for name in vocabulary for match in re.finditer(re.escape(name), text)]
    for start, end in _iter_rejected_spans(text, is_allowed):
        if not any(allowed_start <= start and end <= allowed_end for allowed_start, allowed_end in allowed_spans):
            masked_spans.append((start, end))
    normalized_text = normalize_text(text)
    for value in source_values:
        if value in normalized_text and contains_whole_value(normalized_text, value) and value not in vocabulary:
            masked_spans += [match.span() for match in re.finditer(re.escape(value), text, re.IGNORECASE)]
    characters = list(text)
    for start, end in masked_spans:
        characters[start:end] = MASK * (end - start)
    return " ".join(_MASK_RUN.sub(MASK, "".join(characters)).replace('"', "'").split())


def _iter_rejected_spans(text: str, is_allowed: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    words = list(WORD.finditer(text))
    rejected = [not is_allowed(normalize_text(word[0])) and not _MODAL.match(text, word.start()) for word in words]
    for word, is_rejected, is_next_rejected in zip(words, rejected, [*rejected[1:], False], strict=False):
        # A word of a tool's name may be a first name here, as "mark" is in "mark baker".
        starts_name = is_next_rejected and text[word.end() : word.end() + 2].strip().isalpha()
        if is_rejected or (starts_name and not is_technical_word(normalize_text(word[0]))):
            yield word.span()


def quote_output(
    text: str, source_values: Collection[str], provenance: Provenance, vocabulary: Collection[str] = ()
) -> str:
    """Return the first sentence of `text` as far as its words are the environment's, or "" if too little is."""
    quotation = _quote_sentence(text, source_values, vocabulary, provenance.is_environment_word)
    content_words = [word for word in split_words(quotation) if word not in FUNCTION_WORDS]
    return quotation if content_words and len(content_words) >= quotation.count(MASK) else ""


def quote_output_for_agreement(text: str, source_values: Collection[str], vocabulary: Collection[str] = ()) -> str:
    """Return a fuller quotation. It may hold instance data, unless runs of different subjects give the same one."""
    return _quote_sentence(text, source_values, vocabulary, is_dictionary_word)


def _quote_sentence(
    text: str, source_values: Collection[str], vocabulary: Collection[str], is_allowed: Callable[[str], bool]
) -> str:
    """Return the masked first sentence of `text`, or "" if it is too short, too long or a possible prompt injection."""
    if text.lstrip().startswith(("{", "[")):
        messages = (
            field.text
            for field in parse_result_fields(text[:4_000])
            if _MESSAGE_KEYS.intersection(split_identifier(field.key))
        )
        text = next((message for message in messages if " " in message), text)
    if text.lstrip().startswith("Traceback"):
        lines = text.strip()[-4000:].splitlines()
    else:
        lines = text.strip()[:400].splitlines()[:1]
    line = _ERROR_PREFIX.sub("", lines[-1] if lines else "")[:400]
    sentence = re.split(r"(?<=[a-z)])[.!] ", line)[0].rstrip(". ")
    quotation = mask_values(sentence, source_values, vocabulary, is_allowed)
    is_injection = not _INJECTION_WORDS.isdisjoint(split_words(sentence))
    if len(split_words(quotation)) < 2 or len(quotation) > _MAX_QUOTE_LENGTH or is_injection:
        return ""
    return quotation
