"""Features that compare a query with a memory's indexed request. Field names are keys in weights.json."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from memory.embeddings.encoder import Encoder, Vectors
from memory.embeddings.representation import IndexedRequest, ProcedureFeatures, TextEmbedding
from trajectories.analysis.language.clauses import Verb
from trajectories.analysis.language.lexicon import GENERIC_ACTIONS, VERBS

_STRUCTURED_KINDS = frozenset({"url", "email", "path", "code", "secret", "list"})
_UNSTRUCTURED_KINDS = frozenset({"name", "phrase", "record"})
# The minimum similarity of a query word that names one of the procedure's tools or controls.
_VOCABULARY_MATCH_SCORE = 0.75


class SimilarityFeatures(NamedTuple):
    """Each field has one value per indexed request, from about 0 (unrelated) to 1."""

    meaning: Vectors
    task_covered: Vectors
    example_covered: Vectors


class LexicalFeatures(NamedTuple):
    """Features of a query and an indexed request that need no embedding model."""

    # The fraction of the indexed request's words in the query. A high overlap makes a different action more
    # significant.
    repeated: float
    repeated_with_other_action: float
    repeated_with_a_word_swapped: float
    action_not_done: float
    asks_but_changes: float
    wants_but_looks: float
    values_missing: float
    values_unused: float
    values_alike: float
    part: float


def get_write_actions(verbs: Iterable[Verb]) -> frozenset[str]:
    """Return the write actions of the non-negated `verbs`."""
    return frozenset(action for verb in verbs if verb.is_write and not verb.negated for action in verb.actions)


def get_performed_actions(request: IndexedRequest) -> frozenset[str]:
    procedure = request.procedure_features
    return get_write_actions(
        procedure.verbs if procedure.is_dialogue else [*procedure.verbs, *request.embedding.normalized_text.verbs]
    )


def get_known_stems(request: IndexedRequest) -> frozenset[str]:
    """Return the stems of the words in `request`, and in its procedure's step and parameter names."""
    return request.embedding.content_stems | request.procedure_features.vocabulary


def compute_similarity_features(
    encoder: Encoder, query: TextEmbedding, requests: Sequence[IndexedRequest]
) -> SimilarityFeatures:
    """Return the sentence cosine similarity and the word coverage in both directions."""
    embeddings = [request.embedding for request in requests]
    starts = np.cumsum([0, *(len(embedding.term_vectors) for embedding in embeddings[:-1])])
    word_similarities = encoder.rescale_word_similarity(
        np.concatenate([embedding.term_vectors for embedding in embeddings]) @ query.term_vectors.T
    )
    in_vocabulary = [
        [term.stem in request.procedure_features.vocabulary for term in query.normalized_text.terms]
        for request in requests
    ]
    forward = np.maximum(
        np.maximum.reduceat(word_similarities, starts),
        np.array(in_vocabulary, dtype=np.float32) * _VOCABULARY_MATCH_SCORE,
    )
    backward = word_similarities.max(axis=1) * np.concatenate([embedding.term_weights for embedding in embeddings])
    meaning = encoder.rescale_sentence_similarity(
        np.array([embedding.sentence_vector for embedding in embeddings]) @ query.sentence_vector
    )
    return SimilarityFeatures(meaning, forward @ query.term_weights, np.add.reduceat(backward, starts))


def are_equivalent(first: ProcedureFeatures, second: ProcedureFeatures) -> bool:
    """Whether the procedures have nearly the same steps, so that either may be selected."""
    if first.is_dialogue:
        return first.effect_name == second.effect_name
    have_different_writes = (
        first.has_side_effects
        and second.has_side_effects
        and {verb.stem for verb in first.verbs[-1:]} != {verb.stem for verb in second.verbs[-1:]}
    )
    return not have_different_writes and 2 * len(first.step_names & second.step_names) >= max(
        len(first.step_names), len(second.step_names)
    )


def compute_lexical_features(query: TextEmbedding, request: IndexedRequest) -> LexicalFeatures:
    text, embedding, procedure = query.normalized_text, request.embedding, request.procedure_features
    requested_actions, performed_actions = get_write_actions(text.verbs), get_performed_actions(request)
    repeated = len(embedding.content_stems & query.content_stems) / max(1, len(embedding.content_stems))
    # A verb may be the object of a write's name, as "dispute" is in `file_dispute`.
    names_object = any(
        verb.is_write and not verb.negated and verb.actions <= procedure.objects - VERBS.keys() for verb in text.verbs
    )
    other_action = bool(requested_actions) and not requested_actions & performed_actions and not names_object
    removed_words, added_words = (
        embedding.content_stems - query.content_stems,
        query.content_stems - embedding.content_stems,
    )
    was_question = embedding.normalized_text.is_question and not get_write_actions(embedding.normalized_text.verbs)
    required_kinds = [kind for kind in procedure.task_value_kinds if kind in _STRUCTURED_KINDS]
    return LexicalFeatures(
        repeated=repeated,
        repeated_with_other_action=repeated * other_action,
        repeated_with_a_word_swapped=repeated
        * (len(removed_words) == len(added_words) == 1 and len(query.content_stems) < 5),
        action_not_done=any(is_specific(verb) and not verb.actions & performed_actions for verb in text.verbs),
        asks_but_changes=procedure.has_side_effects and text.is_question and not requested_actions and not was_question,
        wants_but_looks=other_action and not procedure.has_side_effects,
        values_missing=(Counter(required_kinds) - Counter(text.value_kinds)).total() / len(required_kinds)
        if required_kinds
        else 0,
        values_unused=len(set(text.value_kinds) - _UNSTRUCTURED_KINDS - set(embedding.normalized_text.value_kinds)),
        values_alike=not _STRUCTURED_KINDS.intersection(text.value_kinds).isdisjoint(
            embedding.normalized_text.value_kinds
        ),
        part=procedure.is_partial,
    )


def is_specific(verb: Verb) -> bool:
    return verb.is_write and not verb.negated and verb.actions <= VERBS.keys() and not verb.actions & GENERIC_ACTIONS
