"""Converts a run's request into a template that holds no instance data.

A value becomes a placeholder. Any other word is masked, unless it is generic or the run shows it to be the
environment's. A lower-case word can be a name, so a tool's word must also be in a position that a name cannot have.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count

from memory.distil.output_masking import MASK
from memory.distil.provenance import Provenance
from memory.distil.technical_words import is_technical_word
from memory.procedure import Procedure, format_placeholder
from trajectories.analysis.language import lexicon
from trajectories.analysis.language.clauses import Clause, ParsedText, WordToken, parse_text
from trajectories.analysis.language.values import ValueSpan
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    get_lemma,
    get_stem,
    make_word_set,
    split_identifier,
    split_words,
)

# The rule of `technical_words` applies: no word that is also a name or that says something private about a person.
_REQUEST_WORDS = make_word_set("""
    across among amongst appropriate average based correct difference different distance estimated exactly existing
    far following given half including instead like long multiple near nearby nearest necessary old percent percentage
    previous question recent recently related relevant remaining several short single specific starting sum term
    together using website whole word
    answer calculate compare describe explain give help know look make measure put reach say summarize take tell
""") | {word for pair in lexicon.ORDERING_ANTONYMS for word in pair}
_VERBS = {phrase.partition("+")[0] for phrases in lexicon.VERBS.values() for phrase in phrases.split()}
# The verbs that are also names.
_NAME_VERBS = make_word_set("bill grant hand mark pin star")
_DETERMINERS = make_word_set("a all an any each every my new our the their these this those which your")
# What follows one of these explains the request, often with the user's circumstances.
_REASON_WORDS = make_word_set("because since although cause")
_NAMES_BY_KIND = {"quote": "text", "code": "id", "phrase": "text"}
_PUNCTUATION = re.compile(r"[,:;]")
# A mask absorbs the function words between it and the next mask.
_MASK_RUN = re.compile(rf"{MASK}(?: (?:(?:{'|'.join(sorted(FUNCTION_WORDS))}) )*{MASK})+", re.IGNORECASE)
_MAX_REQUEST_LENGTH = 600
_MAX_SENTENCES = 3
_MAX_SEARCHED_SLOTS = 50


def build_request_template(procedure: Procedure, provenance: Provenance) -> str:
    """Return the sentences of `procedure.request_text` that ask for something, with placeholders and masks."""
    parse = parse_text(procedure.request_text[:_MAX_REQUEST_LENGTH])
    templater = _RequestTemplater(parse, procedure, provenance)
    indexes = dict.fromkeys(clause.sentence for clause in parse.clauses if _is_request(clause))
    sentences = (
        templater.template_sentence([clause for clause in parse.clauses if clause.sentence == index])
        for index in list(indexes)[:_MAX_SENTENCES]
    )
    return " ".join(filter(None, sentences))


def is_generic_word(word: str) -> bool:
    """Whether the normalized `word` may be shown whichever request or page it came from."""
    return word in _REQUEST_WORDS or get_lemma(word) in _REQUEST_WORDS or is_technical_word(word)


def _is_request(clause: Clause) -> bool:
    has_question_word = any(word.text in lexicon.QUESTION_WORDS for word in clause.words[:1])
    return clause.is_question or has_question_word or any(not verb.incidental for verb in clause.verbs)


class _RequestTemplater:
    def __init__(self, parse: ParsedText, procedure: Procedure, provenance: Provenance) -> None:
        self._text, self._provenance = parse.text, provenance
        self._slot_spans = sorted(_iter_slot_spans(parse.text, procedure), key=lambda span: span[0] - span[1])
        names = [step.name for step in procedure.steps] + [slot.description for slot in procedure.slots]
        self._value_names: dict[str, str] = {}
        self._used_names = {slot.name for slot in procedure.slots}
        self._name_lemmas = {get_lemma(word) for name in names for word in split_identifier(name)}

    def template_sentence(self, clauses: Sequence[Clause]) -> str:
        pieces: list[str] = []
        previous_end = 0
        for word, piece in self._iter_pieces(clauses):
            separator = self._text[previous_end : word.start]
            previous_end = word.end
            if pieces and piece == pieces[-1] and not piece[0].isalpha():
                continue
            if pieces and (punctuation := _PUNCTUATION.search(separator)):
                pieces[-1] += punctuation[0]
            pieces.append(piece)
        text = _MASK_RUN.sub(MASK, " ".join(pieces))
        if not text.strip(f"{MASK},:; "):
            return ""
        is_question = self._text[: clauses[-1].end].rstrip().endswith("?")
        return text[0].upper() + text[1:] + ("?" if is_question else "" if text.endswith(MASK) else ".")

    def _iter_pieces(self, clauses: Sequence[Clause]) -> Iterator[tuple[WordToken, str]]:
        """Yield each word with its replacement, starting at the first clause that is a request."""
        first_index = next(index for index, clause in enumerate(clauses) if _is_request(clause))
        for clause in clauses[first_index:]:
            placeholders = [self._find_placeholder(word) for word in clause.words]
            for index, word in enumerate(clause.words):
                if placeholders[index]:
                    yield word, placeholders[index]
                elif word.text in _REASON_WORDS:
                    return
                elif self._is_allowed(clause, index, " ".join(placeholders[max(0, index - 1) : index + 2])):
                    yield word, self._text[word.start : word.end]
                else:
                    yield word, MASK

    def _find_placeholder(self, word: WordToken) -> str:
        start, end = (word.value.start, word.value.end) if word.value else (word.start, word.end)
        for slot_start, slot_end, name in self._slot_spans:
            if slot_start < end and start < slot_end:
                return format_placeholder(name)
        if word.value and not _is_technical_acronym(word.value):
            return format_placeholder(self._get_or_create_name(word.value))
        return ""

    def _get_or_create_name(self, value: ValueSpan) -> str:
        """Name a `value` that no slot holds after its kind."""
        if value.text not in self._value_names:
            base_name = _NAMES_BY_KIND.get(value.kind, value.kind)
            names = chain([base_name], (f"{base_name}_{number}" for number in count(2)))
            self._value_names[value.text] = next(name for name in names if name not in self._used_names)
            self._used_names.add(self._value_names[value.text])
        return self._value_names[value.text]

    def _is_allowed(self, clause: Clause, index: int, adjacent_placeholders: str) -> bool:
        word, previous_word = clause.words[index].text, clause.words[index - 1].text if index else ""
        if is_technical_word(word):
            return get_lemma(word) != "parent"  # in a request it is a relative, not a field
        if self._provenance.is_subject_word(word):
            return False
        if is_generic_word(word):
            return True
        is_verb = (not index or previous_word in lexicon.PRE_VERB_WORDS) and any(
            verb.stem == get_stem(word) for verb in clause.verbs
        )
        next_word = "".join(token.text for token in clause.words[index + 1 : index + 2])
        takes_object = next_word in lexicon.OBJECT_START_WORDS
        if is_verb and word in _NAME_VERBS:
            return not index and takes_object
        if is_verb and (word in _VERBS or (takes_object and get_lemma(word) in self._name_lemmas)):
            return True
        is_environment_word = self._provenance.is_environment_word(word) or get_lemma(word) in self._name_lemmas
        if not is_environment_word or self._provenance.is_instance_value(word):
            return False
        return previous_word in _DETERMINERS or word.endswith("ing") or word in split_identifier(adjacent_placeholders)


def _iter_slot_spans(text: str, procedure: Procedure) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, slot name) for each occurrence in `text` of a value that the run passed."""
    for slot in procedure.slots[:_MAX_SEARCHED_SLOTS]:
        for value in [*([slot.value_context.text] if slot.value_context else []), *slot.source_values[:3]]:
            if len(value) <= len(text) and not FUNCTION_WORDS.issuperset(split_words(value)):
                for match in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE):
                    yield *match.span(), slot.name


def _is_technical_acronym(value: ValueSpan) -> bool:
    return value.kind == "name" and value.text.isupper() and is_technical_word(value.text.lower())
