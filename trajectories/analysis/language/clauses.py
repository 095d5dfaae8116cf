"""Splits a request into sentences and clauses, and extracts the verbs of each."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from msgspec import Struct, field

from trajectories.analysis.language import lexicon
from trajectories.analysis.language.values import ValueSpan, find_values
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    WORD,
    get_lemma,
    get_stem,
    is_dictionary_word,
    make_word_set,
    normalize_text,
    split_identifier,
)

_SENTENCE_END = re.compile(r"(?<!\b\d)(?<!\b[A-Z])\.(?=\s|[A-Z][a-z]+ )|(?<=\b\d)\.(?= [A-Z])|[!?](?=\s)|[\n。！？]")
_CLAUSE_SEPARATOR = re.compile(r"[;；]\s*|,?\s+(?:and then|and also|and|or|then|but)\s+|[,，]\s*")
_PUNCTUATION_BREAK = re.compile(r"[,.:;(—]| - ")
_AUXILIARIES = frozenset({"is", "are", "was", "were", "does", "did", "has", "have", "am"})
_OBLIGATION_WORDS = frozenset({"need", "needs", "should", "must", "want", "like", "shouldn't", "to"})
_FILLERS = frozenset({"to", "please", "you", "just", "ever", "actually", "want", "need", "yet", "be", "it"})
_IMPERATIVE_PREFIXES = frozenset(
    {"please", "then", "don't", "not", "can you", "could you", "like to", "want to", "need to"}
)
_INTENT_WORDS = make_word_set(
    "want wants wish like need needs have has love hope hoping looking sure going decide prefer ask"
)
_TOPIC_PREPOSITIONS = make_word_set("for on in regarding about as")
_LIGHT_VERBS = make_word_set(
    "use take keep handle perform follow say try start help note leave put let turn call suppose"
)
_PRE_GERUND_WORDS = make_word_set("with help about without avoid")
# These derive verbs that the dictionary lacks, such as "offboard" and "reindex".
_VERB_PREFIX = re.compile(r"^(?:de|re|pre|on|off|up|down)")
_MAX_PARTICLE_DISTANCE = 7


class WordToken(Struct, frozen=True):
    start: int
    end: int
    text: str
    # The value that this word is part of, if any.
    value: ValueSpan | None


class Verb(Struct, frozen=True):
    stem: str
    actions: frozenset[str]
    negated: bool = False
    # Mentioned but not requested, as in "the amount to refund".
    incidental: bool = field(default=False, name="aside")

    @property
    def is_write(self) -> bool:
        return lexicon.READ not in self.actions


class Clause(Struct, frozen=True):
    """A span with at most one leading verb: "cancel the order", in "cancel the order and tell me"."""

    start: int
    end: int
    sentence: int
    words: list[WordToken]
    verbs: list[Verb]
    is_question: bool

    @property
    def requested_verbs(self) -> list[Verb]:
        return [verb for verb in self.verbs if verb.is_write and not verb.negated]

    @property
    def is_imperative(self) -> bool:
        return any(not verb.incidental for verb in self.requested_verbs)


class ParsedText(Struct, frozen=True):
    text: str
    values: list[ValueSpan]
    words: list[WordToken]
    sentences: list[tuple[int, int]]
    clauses: list[Clause]

    @property
    def verbs(self) -> list[Verb]:
        return [verb for clause in self.clauses for verb in clause.verbs]


def parse_text(text: str) -> ParsedText:
    values = find_values(text)
    starts = [value.start for value in values]

    def get_value_at(position: int) -> ValueSpan | None:
        index = bisect_right(starts, position) - 1
        return values[index] if index >= 0 and position < values[index].end else None

    tokens = [
        WordToken(*match.span(), normalize_text(match[0]), get_value_at(match.start())) for match in WORD.finditer(text)
    ]
    ends = {match.end() for match in _SENTENCE_END.finditer(text) if not get_value_at(match.start())}
    separator_ends = {match.end() for match in _CLAUSE_SEPARATOR.finditer(text) if not get_value_at(match.start())}
    sentences: list[tuple[int, int]] = []
    clauses: list[Clause] = []
    for start, end, sentence in _split_sentences(tokens, sorted(ends | {len(text)})):
        clauses += _split_clauses(text, (start, end), len(sentences), sentence, separator_ends)
        sentences.append((start, end))
    return ParsedText(text, values, tokens, sentences, clauses)


def _split_sentences(tokens: list[WordToken], ends: list[int]) -> list[tuple[int, int, list[WordToken]]]:
    groups: dict[int, list[WordToken]] = defaultdict(list)
    for word in tokens:
        groups[bisect_right(ends, word.start)].append(word)
    return [(ends[index - 1] if index else 0, ends[index], group) for index, group in groups.items()]


def _split_clauses(
    text: str, span: tuple[int, int], sentence_index: int, sentence: list[WordToken], separator_ends: set[int]
) -> list[Clause]:
    groups: list[tuple[list[WordToken], list[Verb]]] = [([], [])]
    for index, word in enumerate(sentence):
        follows_punctuation = bool(_PUNCTUATION_BREAK.search(text, sentence[index - 1].end, word.start))
        verb = _parse_verb_at(
            sentence, index, starts_clause=not index or word.start in separator_ends or follows_punctuation
        )
        # "…; for the other order, cancel it": the topic belongs to the clause that follows it.
        new_topic = word.text in _TOPIC_PREPOSITIONS and text[max(0, word.start - 2) : word.start] == "; "
        if (verb or new_topic) and word.start in separator_ends and groups[-1][1]:
            groups.append(([], []))
        groups[-1][0].append(word)
        groups[-1][1].extend([verb] if verb else [])
    bounds = [span[0], *(group[0].start for group, _ in groups[1:]), span[1]]
    has_question_mark = text[span[0] : span[1]].rstrip().endswith(("?", "？"))
    return [
        Clause(bounds[index], bounds[index + 1], sentence_index, group, verbs, _is_question(group, has_question_mark))
        for index, (group, verbs) in enumerate(groups)
    ]


def _is_question(tokens: list[WordToken], has_question_mark: bool) -> bool:
    starts_as_question = tokens[0].text in lexicon.QUESTION_WORDS or tokens[0].text in _AUXILIARIES
    starts_as_question = (
        starts_as_question
        or tokens[0].text == "list"
        or [word.text for word in tokens[:2]] in (["tell", "me"], ["show", "me"])
    )
    return starts_as_question or (
        has_question_mark and any(word.text in lexicon.QUESTION_WORDS and not word.value for word in tokens)
    )


def _parse_verb_at(sentence: list[WordToken], index: int, starts_clause: bool) -> Verb | None:
    word = sentence[index]
    if word.value and not (starts_clause and word.value.kind == "name" and word.value.text.isalpha()):
        return None
    previous_words = [other.text for other in sentence[max(0, index - 4) : index]]
    base = word.text if word.text in _build_verb_table() else get_lemma(word.text)
    if base not in _build_verb_table():
        base = _index_verbs_by_stem().get(get_stem(word.text), "")
    if base == word.text:
        is_verb = starts_clause or previous_words[-1] in lexicon.PRE_VERB_WORDS
    else:  # "needs to be cancelled", "help with cancelling"
        passive = previous_words[-1:] == ["be"] and not _OBLIGATION_WORDS.isdisjoint(previous_words)
        gerund = word.text.endswith("ing") and not _PRE_GERUND_WORDS.isdisjoint(previous_words[-1:])
        is_verb = bool(base) and (passive or gerund)
    previous_content_words = [text for text in previous_words if text not in _FILLERS]
    negated = (
        not starts_clause
        and bool(previous_content_words)
        and previous_content_words[-1] in lexicon.NEGATIONS
        and previous_content_words[-1] not in ("can't", "cannot")
    )
    following = sentence[index + 1 : index + 1 + _MAX_PARTICLE_DISTANCE]
    if following and (following[0].text.endswith("self") or (word.text, following[0].text) == ("make", "sure")):
        return None
    actions = _get_verb_actions(base, [get_lemma(other.text) for other in following]) if is_verb else frozenset()
    if actions:
        incidental = not starts_clause and previous_words[-1] == "to" and _INTENT_WORDS.isdisjoint(previous_words[-3:])
        return Verb(get_stem(base), actions, negated, incidental)
    takes_object = bool(following) and (following[0].text in lexicon.OBJECT_START_WORDS or bool(following[0].value))
    is_imperative = (
        starts_clause
        or previous_words[-1] in _IMPERATIVE_PREFIXES
        or " ".join(previous_words[-2:]) in _IMPERATIVE_PREFIXES
    )
    if is_imperative and takes_object and word.text not in _LIGHT_VERBS and _can_be_verb(word.text):
        return Verb(get_stem(word.text), frozenset({get_stem(word.text)}), negated)
    return None


def _can_be_verb(word: str) -> bool:
    """Whether the dictionary has an -ing form of `word`. A verb outside the lexicon is its own action."""
    roots = {word.removeprefix("un"), word if is_dictionary_word(word) else _VERB_PREFIX.sub("", word)}
    return word not in FUNCTION_WORDS and any(
        len(root) > 2 and get_lemma(form) == root
        for root in roots
        for form in (f"{root}ing", f"{root[:-1]}ing", f"{root}{root[-1:]}ing")
    )


def get_word_actions(word: str) -> frozenset[str]:
    """Returns the actions of the lexicon's verb that `word` derives from: "send" for "emailing" or "notification"."""
    stem = get_stem(word)
    verb = _index_verbs_by_stem().get(stem) or _index_verbs_by_stem().get(f"{stem}i")
    # The object is assumed to be a person, which makes "tell" a message rather than a question.
    return _get_verb_actions(verb, ["them"]) if verb else frozenset()


def get_name_actions(name: str) -> frozenset[str]:
    """Returns the actions of a step's `name`. Its noun narrows an ambiguous verb: `send_email` is not a payment."""
    actions: set[str] = set()
    for part in name.split(", "):
        if verb := find_tool_verb(part):
            actions |= verb.actions & get_word_actions(split_identifier(part)[-1]) or verb.actions
    return frozenset(actions)


def _get_verb_actions(verb: str, following_words: Sequence[str]) -> frozenset[str]:
    senses = _build_verb_table()[verb]
    particle = next((word for word in following_words if word in senses), "")
    return frozenset(senses.get(particle, ()))


@cache
def _build_verb_table() -> dict[str, dict[str, set[str]]]:
    """Maps verb, then particle ("" for none), to actions."""
    table: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for action, entries in lexicon.VERBS.items():
        for entry in entries.split():
            verb, _, particle = entry.partition("+")
            table[verb][particle].add(action)
    return {verb: dict(senses) for verb, senses in table.items()}


@cache
def _index_verbs_by_stem() -> dict[str, str]:
    return {get_stem(verb): verb for verb in _build_verb_table()}


def find_name_verb(name: str) -> Verb | None:
    """Returns the verb in `name`, a tool name or a control label, if the lexicon contains it."""
    parts = _split_qualified_name(name)
    verbs = [
        Verb(get_stem(word), actions)
        for index, word in enumerate(parts)
        if word in _build_verb_table() and (actions := _get_verb_actions(word, parts[index + 1 :]))
    ]
    if not verbs or parts[0] not in lexicon.NOUN_OR_VERB:
        return verbs[0] if verbs else None
    if len(parts) > 1 and parts[-1] in lexicon.INFORMATION_NOUNS:
        return Verb(get_stem(parts[-1]), frozenset({lexicon.READ}))
    return next((verb for verb in verbs if verb.stem not in map(get_stem, lexicon.NOUN_OR_VERB)), verbs[0])


def find_tool_verb(name: str) -> Verb | None:
    """Like `find_name_verb`, but also accepts a leading verb outside the lexicon, as in `lend_item`."""
    parts, lexicon_verb = _split_qualified_name(name), find_name_verb(name)
    if parts[:1] in (["can"], ["is"], ["has"]):
        return Verb(parts[0], frozenset({lexicon.READ}))
    if parts[:2] in (["check", "in"], ["check", "out"]):
        return Verb(parts[0], frozenset({"update"}))
    if len(parts) < 2 or (
        lexicon_verb
        and (lexicon_verb.stem == get_stem(parts[0]) or lexicon_verb.stem not in map(get_stem, lexicon.NOUN_OR_VERB))
    ):
        return lexicon_verb
    if _can_be_verb(parts[0]) and parts[-1] not in lexicon.INFORMATION_NOUNS:
        return Verb(get_stem(parts[0]), frozenset({get_stem(parts[0])}))
    return lexicon_verb


def _split_qualified_name(name: str) -> list[str]:
    return split_identifier(name.rpartition("__")[2].rpartition(".")[2] or name)


def are_opposite_actions(first: frozenset[str], second: frozenset[str]) -> bool:
    pairs = (
        [(first_action, second_action) for first_action in first for second_action in second]
        if first.isdisjoint(second)
        else []
    )
    return any(
        frozenset((first_action, second_action)) in lexicon.OPPOSITE_ACTIONS
        or first_action == f"un{second_action}"
        or second_action == f"un{first_action}"
        for first_action, second_action in pairs
    )
