"""Computes the logit that a memory learned from a dialogue matches one clause or the entire task.

Users phrase one request in many ways, so the write tool's name is compared as well as the source request.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from memory.embeddings.encoder import Encoder, Vectors
from memory.embeddings.representation import (
    IndexedRequest,
    ProcedureFeatures,
    SearchHit,
    TextEmbedding,
    embed_text,
    normalize_request,
)
from reuse.selection.features import SimilarityFeatures, compute_similarity_features, get_write_actions, is_specific
from reuse.selection.scoring import ScoringWeights, score_candidates
from trajectories.analysis.language.clauses import Clause, parse_text
from trajectories.analysis.language.lexicon import AUXILIARY_ACTIONS, GENERIC_ACTIONS
from trajectories.analysis.language.words import get_content_stems, split_identifier


class QuerySegment(NamedTuple):
    """One clause of a task, or the entire task if `clause` is None."""

    embedding: TextEmbedding
    task_embedding: TextEmbedding
    clause: Clause | None


class DialogueFeatures(NamedTuple):
    object_named: float
    same_verb: float
    same_action: float
    other_action: float
    action_not_done: float
    only_forbids: float
    asks_but_changes: float
    ids_of_this_system: float
    ids_taken: float
    ids_unused: float
    context: float
    in_passing: float
    whole_for_asked: float
    whole_for_unasked: float
    wish_for_unasked: float


COLUMNS = ("bias", *SimilarityFeatures._fields, *DialogueFeatures._fields)
WEIGHTS = ScoringWeights.from_json("dialogue", COLUMNS)


def compute_logits(
    encoder: Encoder, segment: QuerySegment, hits: Sequence[SearchHit], *, allow_rerank: bool
) -> list[float]:
    if not hits:
        return []
    requests = [hit.indexed_request for hit in hits]
    return score_candidates(
        encoder, segment.embedding, requests, build_feature_matrix(encoder, segment, requests), WEIGHTS, allow_rerank
    )


def build_feature_matrix(encoder: Encoder, segment: QuerySegment, requests: Sequence[IndexedRequest]) -> Vectors:
    """Return one row per indexed request, with the features in COLUMNS order."""
    object_scores = _score_object_mentions(
        encoder, segment.embedding, [request.procedure_features for request in requests]
    )
    all_write_patterns = frozenset().union(*(request.procedure_features.effect_id_patterns for request in requests))
    dialogue_features = [
        _compute_dialogue_features(
            encoder, segment, request, object_scores.get(request.procedure_features.effect_name, 0), all_write_patterns
        )
        for request in requests
    ]
    return np.column_stack(
        [np.ones(len(requests)), *compute_similarity_features(encoder, segment.embedding, requests), dialogue_features]
    )


def _score_object_mentions(
    encoder: Encoder, query: TextEmbedding, procedures: list[ProcedureFeatures]
) -> dict[str, float]:
    """Score how well `query` names the object of each write tool. Words shared between tool names weigh less."""
    names = {
        procedure.effect_name: _embed_tool_name(encoder, procedure.effect_name)
        for procedure in procedures
        if procedure.effect_name
    }
    tools = frozenset().union(*(procedure.step_names for procedure in procedures))
    stem_counts = Counter(stem for tool in tools for stem in get_content_stems(split_identifier(tool)))
    object_scores = {}
    for effect, name in names.items():
        verbs = {verb.stem for verb in name.normalized_text.verbs}
        similarities = encoder.rescale_word_similarity(name.term_vectors @ query.term_vectors.T).max(axis=1)
        object_scores[effect] = max(
            (term.stem not in verbs)
            * max(float(similarity), term.stem in query.content_stems)
            / max(1, stem_counts[term.stem])
            for term, similarity in zip(name.normalized_text.terms, similarities, strict=True)
        )
    return object_scores


@lru_cache(maxsize=500)
def _embed_tool_name(encoder: Encoder, name: str) -> TextEmbedding:
    return embed_text(encoder, normalize_request(parse_text(name)))


def _compute_dialogue_features(
    encoder: Encoder,
    segment: QuerySegment,
    request: IndexedRequest,
    object_score: float,
    all_write_patterns: frozenset[str],
) -> DialogueFeatures:
    text, procedure = segment.embedding.normalized_text, request.procedure_features
    requested_actions, performed_actions = get_write_actions(text.verbs), get_write_actions(procedure.verbs)
    known_actions = performed_actions | get_write_actions(request.embedding.normalized_text.verbs)
    verbs = {verb.stem for verb in text.verbs if not verb.negated}
    return DialogueFeatures(
        object_named=object_score,
        same_verb=any(verb.stem in verbs for verb in procedure.verbs),
        same_action=bool(requested_actions & performed_actions - GENERIC_ACTIONS),
        other_action=bool(requested_actions) and not requested_actions & known_actions,
        action_not_done=any(
            is_specific(verb) and not verb.actions & (known_actions | AUXILIARY_ACTIONS) for verb in text.verbs
        ),
        only_forbids=procedure.has_side_effects and not requested_actions and any(verb.negated for verb in text.verbs),
        asks_but_changes=procedure.has_side_effects and text.is_question and not requested_actions,
        ids_of_this_system=bool(segment.task_embedding.normalized_text.id_patterns & procedure.id_patterns),
        ids_taken=min(2, len(text.id_patterns & procedure.effect_id_patterns)),
        ids_unused=bool(text.id_patterns & all_write_patterns - procedure.id_patterns),
        context=float(
            encoder.rescale_sentence_similarity(
                request.embedding.sentence_vector @ segment.task_embedding.sentence_vector
            )
        ),
        in_passing=bool(segment.clause and not segment.clause.is_imperative),
        whole_for_asked=not segment.clause and procedure.effects_requested,
        whole_for_unasked=not segment.clause and not procedure.effects_requested,
        wish_for_unasked=bool(segment.clause) and not procedure.effects_requested,
    )
