"""Computes the logit that a memory matches a task, by logistic regression over comparison features."""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from memory.embeddings.encoder import Encoder, Vectors
from memory.embeddings.representation import IndexedRequest, SearchHit, TextEmbedding, embed_text, unpack_vectors
from reuse.selection.features import (
    LexicalFeatures,
    SimilarityFeatures,
    are_equivalent,
    compute_lexical_features,
    compute_similarity_features,
)


class ScoringWeights(NamedTuple):
    """`base` has one weight per feature. `reranked` has an additional last weight for the reranker's score."""

    base: Vectors
    reranked: Vectors

    @classmethod
    def from_json(cls, kind: str, columns: Sequence[str]) -> ScoringWeights:
        """Load the weights of `kind` from weights.json. The scripts in bench/ fit and cross-validate them."""
        base, reranked = json.loads(files("reuse.selection").joinpath("weights.json").read_text())[kind].values()
        return cls(
            np.array([base[column] for column in columns]),
            np.array([reranked[column] for column in (*columns, "second_opinion")]),
        )


COLUMNS = ("bias", *SimilarityFeatures._fields, "lead", *LexicalFeatures._fields)
_WEIGHTS = ScoringWeights.from_json("direct", COLUMNS)

# The reranker scores at most SHORTLIST_SIZE candidates, whose logits are within _SHORTLIST_SPREAD of the best.
SHORTLIST_SIZE, _SHORTLIST_SPREAD = 4, 3.0
_REJECT_LOGIT, _ACCEPT_LOGIT, _DECISIVE_MARGIN = -1.5, 1.5, 0.75
# The similarity of an unrelated memory, used when the bank has no runner-up.
_UNRELATED_SIMILARITY = 0.8

embed_text_cached = lru_cache(maxsize=500)(embed_text)


def build_feature_matrix(encoder: Encoder, query: TextEmbedding, requests: Sequence[IndexedRequest]) -> Vectors:
    """Return one row per indexed request, with the features in COLUMNS order."""
    similarities = compute_similarity_features(encoder, query, requests)
    total = np.sum(similarities, axis=0)
    ranked = [(total[index], requests[index].procedure_features) for index in np.argsort(-total)]
    runner_up_scores = [
        next(
            (score for score, other in ranked if not are_equivalent(request.procedure_features, other)),
            _UNRELATED_SIMILARITY,
        )
        for request in requests
    ]
    margin = total - np.maximum(runner_up_scores, _UNRELATED_SIMILARITY)
    return np.column_stack(
        [
            np.ones(len(requests)),
            *similarities,
            margin,
            [compute_lexical_features(query, request) for request in requests],
        ]
    )


def compute_reranker_scores(encoder: Encoder, query: TextEmbedding, requests: Sequence[IndexedRequest]) -> Vectors:
    reranker_requests = [
        IndexedRequest(_get_reranker_embedding(encoder, request), request.procedure_features) for request in requests
    ]
    similarities: Vectors = np.sum(
        compute_similarity_features(encoder, embed_text(encoder, query.normalized_text), reranker_requests), axis=0
    )
    return similarities


def _get_reranker_embedding(encoder: Encoder, request: IndexedRequest) -> TextEmbedding:
    text, stored = request.embedding.normalized_text, request.fetch_reranker_vectors()
    return unpack_vectors(stored, text) if stored else embed_text_cached(encoder, text)


def compute_logits(
    encoder: Encoder, query: TextEmbedding, hits: Sequence[SearchHit], *, allow_rerank: bool
) -> list[float]:
    if not hits:
        return []
    requests = [hit.indexed_request for hit in hits]
    return score_candidates(
        encoder, query, requests, build_feature_matrix(encoder, query, requests), _WEIGHTS, allow_rerank
    )


def score_candidates(
    encoder: Encoder,
    query: TextEmbedding,
    requests: Sequence[IndexedRequest],
    rows: Vectors,
    weights: ScoringWeights,
    allow_rerank: bool,
) -> list[float]:
    """Return one logit per row. If `allow_rerank` and the best logit is not decisive, rescore with the reranker."""
    scores = rows @ weights.base
    order = np.argsort(-scores)
    best = requests[order[0]].procedure_features
    runner_up_logit = next(
        (scores[index] for index in order if not are_equivalent(best, requests[index].procedure_features)), -math.inf
    )
    is_decisive = scores[order[0]] < _REJECT_LOGIT or scores[order[0]] > max(
        _ACCEPT_LOGIT, runner_up_logit + _DECISIVE_MARGIN
    )
    if allow_rerank and encoder.reranker and not is_decisive:
        shortlist = [index for index in order[:SHORTLIST_SIZE] if scores[index] > scores[order[0]] - _SHORTLIST_SPREAD]
        reranker_scores = compute_reranker_scores(encoder.reranker, query, [requests[index] for index in shortlist])
        reranked_logits = np.column_stack([rows[shortlist], reranker_scores]) @ weights.reranked
        scores = np.minimum(scores, reranked_logits.min() - 1)
        scores[shortlist] = reranked_logits
    return list(map(float, scores))


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-max(logit, -30)))
