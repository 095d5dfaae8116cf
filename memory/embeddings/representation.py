"""The representation used to match a task to a memory: request text with its values masked. No Django."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from memory.embeddings.encoder import Encoder, Vectors, normalize_vectors
from memory.procedure import PLACEHOLDER, Action, Procedure
from trajectories.analysis.language.clauses import ParsedText, Verb, find_tool_verb, parse_text
from trajectories.analysis.language.values import classify_value, get_value_pattern
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    get_content_stems,
    get_stem,
    split_identifier,
    split_words,
)

# Values of these kinds carry no meaning and cost many tokens, so they are replaced by these words.
_VALUE_PLACEHOLDERS = {
    "secret": "password",
    "record": "details",
    "list": "these",
    "url": "website",
    "email": "email",
    "path": "file",
    "code": "id",
    "quote": "text",
    "date": "date",
    "number": "1",
}
_VALUE_WEIGHT = 0.15
_MAX_TERMS = 64
_MAX_TEXT_LENGTH = 900
_INT8_MAX = 127


class Term(Struct, array_like=True, frozen=True):
    """A content word and its character span in `NormalizedText.text`."""

    start: int
    end: int
    stem: str
    is_value: bool = False


class NormalizedText(Struct, array_like=True, frozen=True):
    # Values are replaced by `_VALUE_PLACEHOLDERS`.
    text: str
    terms: tuple[Term, ...]
    verbs: tuple[Verb, ...]
    is_question: bool
    value_kinds: tuple[str, ...]
    id_patterns: frozenset[str]


class ProcedureFeatures(Struct, array_like=True):
    """The features of a procedure that selection uses."""

    trajectory: str
    tools: frozenset[str]
    step_names: frozenset[str]
    # The stems of the step names, slot descriptions and documented options.
    vocabulary: frozenset[str]
    # The verbs in the names of the side-effect steps, and the stems of the other words in those names.
    verbs: list[Verb]
    objects: frozenset[str]
    # The last word of the side-effect names: "address" for `update_order_address`.
    head_noun: str
    # Whether the request asked for the side effects, rather than a tool result triggering them.
    effects_requested: bool
    # The kinds of the task's values; the patterns of the ids passed to any step, and to side-effect steps.
    task_value_kinds: list[str]
    id_patterns: frozenset[str]
    effect_id_patterns: frozenset[str]
    has_side_effects: bool
    is_dialogue: bool
    is_partial: bool
    # The words of the side-effect names. Empty unless `is_dialogue`.
    effect_name: str
    # (tool, parameter, value) for each argument that chooses the operation of a generic tool.
    operation_arguments: frozenset[tuple[str, str, str]] = frozenset()


class TextEmbedding:
    """One model's embedding of a NormalizedText: a sentence vector and one vector per term."""

    __slots__ = ("content_stems", "sentence_vector", "term_weights", "normalized_text", "term_vectors")

    def __init__(self, normalized_text: NormalizedText, sentence_vector: Vectors, term_vectors: Vectors) -> None:
        self.normalized_text, self.sentence_vector, self.term_vectors = normalized_text, sentence_vector, term_vectors
        weights = [_VALUE_WEIGHT if term.is_value else 1.0 for term in normalized_text.terms]
        self.term_weights: Vectors = np.array(weights, dtype=np.float32) / sum(weights)
        self.content_stems = frozenset(term.stem for term in normalized_text.terms if not term.is_value)


class IndexedRequest(NamedTuple):
    """The embedded request and the procedure features of one of a memory's runs."""

    embedding: TextEmbedding
    procedure_features: ProcedureFeatures
    # Returns the reranker's packed vectors, or b"" if they are not stored.
    fetch_reranker_vectors: Callable[[], bytes] = bytes


class SearchHit(NamedTuple):
    """An indexed request returned by a search, with its memory's id, revision and run count."""

    memory: str
    revision: str
    runs: int
    indexed_request: IndexedRequest
    ranking_boost: float = 0.0


def normalize_request(
    request: ParsedText, start: int = 0, end: int | None = None, value_stems: Collection[str] = ()
) -> NormalizedText:
    """Normalizes `request.text[start:end]`. `value_stems` are the stems of other words known to be values."""
    end = len(request.text) if end is None else end
    text, position = "", start
    terms: list[Term] = []
    for word in request.words:
        if word.start >= end or len(terms) == _MAX_TERMS or len(text) > _MAX_TEXT_LENGTH:
            break
        if word.start >= position:
            placeholder = word.value and _VALUE_PLACEHOLDERS.get(word.value.kind)
            token_start, token_end = (
                (word.value.start, word.value.end) if word.value and placeholder else (word.start, word.end)
            )
            text += request.text[position:token_start][-8:]
            token_text = placeholder or request.text[token_start:token_end][:40]
            if placeholder or word.text not in FUNCTION_WORDS:
                stem = get_stem(placeholder or word.text[:40])
                terms.append(
                    Term(len(text), len(text) + len(token_text), stem, bool(word.value) or stem in value_stems)
                )
            text, position = text + token_text, token_end
    clauses = [clause for clause in request.clauses if start <= clause.start < end]
    values = [value for value in request.values if start <= value.start < end]
    return NormalizedText(
        text=text + request.text[position : min(end, position + 2)],
        terms=tuple(terms) or (Term(0, len(text), ""),),
        verbs=tuple(dict.fromkeys(verb for clause in clauses for verb in clause.verbs)),
        is_question=any(clause.is_question for clause in clauses),
        value_kinds=tuple(value.kind for value in values[:_MAX_TERMS]),
        id_patterns=_get_id_patterns(value.text for value in values if value.kind != "quote"),
    )


def _get_id_patterns(texts: Iterable[str]) -> frozenset[str]:
    """The patterns of the `texts` that look like ids. Plain numbers and dates do not distinguish systems."""
    return frozenset(get_value_pattern(text) for text in texts if _is_id_like(text) and classify_value(text) != "date")


def _is_id_like(text: str) -> bool:
    is_structured = any(map(str.isalpha, text)) or text.count("-") > 1
    has_digit = any(map(str.isdigit, text))
    return len(text) > 4 and is_structured and has_digit and not set(text) & set(" @")


def embed_text(encoder: Encoder, normalized_text: NormalizedText) -> TextEmbedding:
    encoding = encoder.encode(normalized_text.text)
    spans = np.array([(term.start, term.end) for term in normalized_text.terms])
    offsets = np.array(encoding.offsets)
    overlap = (offsets[:, 1] > spans[:, :1]) & (offsets[:, 0] < spans[:, 1:])
    return TextEmbedding(
        normalized_text, encoding.sentence, normalize_vectors(overlap.astype(np.float32) @ encoding.tokens)
    )


def extract_procedure_features(procedure: Procedure, trajectory: str) -> ProcedureFeatures:
    step_names = [name for step in procedure.steps if step.role != "answer" for name in step.name.split(", ") if name]
    effect_names = [name for step in procedure.effects for name in step.name.split(", ")]
    verbs = [verb for name in effect_names if (verb := find_tool_verb(name))]
    effect_slot_names = {name for step in procedure.effects for name in step.slots}
    slot_terms = [term for slot in procedure.slots for term in (slot.description, *slot.options)]
    agent_steps = [step for step in procedure.steps if not step.by_user and step.role != "identify"]
    return ProcedureFeatures(
        trajectory=trajectory,
        tools=frozenset(step.tool for step in agent_steps if step.tool),
        step_names=frozenset(step_names),
        vocabulary=_get_name_stems([*step_names, *slot_terms]),
        verbs=verbs,
        objects=_get_name_stems(effect_names) - {verb.stem for verb in verbs},
        head_noun=get_stem((split_identifier(" ".join(effect_names)) or [""])[-1]),
        effects_requested=any(step.request_text for step in procedure.effects),
        task_value_kinds=[
            slot.value_context.kind for slot in procedure.slots if slot.value_context and slot.origin.kind == "task"
        ],
        id_patterns=_get_id_patterns(text for slot in procedure.slots for text in slot.source_values),
        effect_id_patterns=_get_id_patterns(
            text for slot in procedure.slots if slot.name in effect_slot_names for text in slot.source_values
        ),
        has_side_effects=bool(effect_names),
        is_dialogue=procedure.dialogue,
        is_partial=procedure.part,
        effect_name=" ".join(split_identifier(" ".join(effect_names))) if procedure.dialogue else "",
        operation_arguments=frozenset(
            (step.tool or "", name, value)
            for step in agent_steps
            for name, value in get_operation_arguments(step).items()
        ),
    )


def get_operation_arguments(step: Action) -> dict[str, str]:
    """Return the arguments of `step` whose literal values are part of `step.operation`."""
    operation = step.operation.casefold()
    return {
        name: value
        for name, value in step.args.items()
        if isinstance(value, str) and value and value.casefold() in operation and not PLACEHOLDER.search(value)
    }


def _get_name_stems(names: Iterable[str]) -> frozenset[str]:
    return get_content_stems(word for name in names for word in split_identifier(name))


def build_indexed_request(encoder: Encoder, procedure: Procedure, trajectory: str) -> IndexedRequest:
    features = extract_procedure_features(procedure, trajectory)
    # Conversations phrase the same request in many ways, so the title, which names the side effect, is prepended.
    request = parse_text(
        f"{procedure.title}. {procedure.request_text}"
        if features.is_dialogue and features.effects_requested
        else procedure.request_text
    )
    argument_stems = get_content_stems(
        word for slot in procedure.slots if slot.value_context for word in split_words(slot.value_context.text)
    )
    value_stems = argument_stems - features.vocabulary - {verb.stem for verb in request.verbs}
    return IndexedRequest(embed_text(encoder, normalize_request(request, value_stems=value_stems)), features)


def pack_indexed_request(indexed_request: IndexedRequest) -> bytes:
    parts = (
        pack_vectors(indexed_request.embedding),
        indexed_request.embedding.normalized_text,
        indexed_request.procedure_features,
    )
    return msgspec.msgpack.encode(parts, order="deterministic")


def pack_vectors(embedding: TextEmbedding) -> bytes:
    return msgspec.msgpack.encode(
        (_quantize_vectors(embedding.sentence_vector), _quantize_vectors(embedding.term_vectors))
    )


def _quantize_vectors(vectors: Vectors) -> bytes:
    scaled: Vectors = np.rint(vectors * (_INT8_MAX / np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-6)))
    return scaled.astype(np.int8).tobytes()


_DECODER = msgspec.msgpack.Decoder(tuple[bytes, NormalizedText, ProcedureFeatures])


def unpack_indexed_request(
    packed: bytes | memoryview, fetch_reranker_vectors: Callable[[], bytes] = bytes
) -> IndexedRequest:
    packed_vectors, normalized_text, features = _DECODER.decode(packed)
    return IndexedRequest(unpack_vectors(packed_vectors, normalized_text), features, fetch_reranker_vectors)


def unpack_vectors(packed_vectors: bytes, normalized_text: NormalizedText) -> TextEmbedding:
    sentence_vector, term_vectors = (
        np.frombuffer(part, dtype=np.int8).astype(np.float32) for part in msgspec.msgpack.decode(packed_vectors)
    )
    return TextEmbedding(
        normalized_text,
        normalize_vectors(sentence_vector),
        normalize_vectors(term_vectors.reshape(len(normalized_text.terms), -1)),
    )
