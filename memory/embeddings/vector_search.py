"""Nearest-neighbor search over a bank's vectors, and cached loading of the results."""

import threading
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache, TTLCache, cached
from django.conf import settings

from banks.prepared import fetch_prepared
from memory.consolidation.merge import CompiledMemory
from memory.embeddings import representation
from memory.embeddings.encoder import Vectors
from memory.embeddings.indexing import get_serving_model
from memory.embeddings.representation import SearchHit
from memory.models import Memory, Vector

MAX_NEIGHBORS = 80
_MAX_HITS = 24
# Keeps a memory with many runs from filling the result.
_MAX_HITS_PER_MEMORY = 4
# Up to this many vectors, an exact scan is about as fast as the approximate index.
_MAX_EXACT_SEARCH_VECTORS = 3_000

# Without an iterative scan, a filtered search can return no rows. These settings last for one transaction, because
# a pooler does not keep a session's. As a condition of the search they are evaluated once, before its index scan.
CONFIGURE_INDEX_SQL = (
    "(SELECT set_config('hnsw.iterative_scan', 'relaxed_order', true) || set_config('hnsw.ef_search', '100', true))"
    " IS NOT NULL"
)

_NEAREST_SQL = """
    SELECT v.id::text, m.id::text, m.revision, m.runs, m.standing + m.pinned::int
    FROM (
        SELECT id, memory_id, {column} <#> %(query)s::halfvec AS distance FROM memory_vector
        WHERE bank_id = {bank:d} AND scope IN ('', %(scope)s) AND (private_to_id IS NULL OR private_to_id = %(key)s)
            AND model = %(model)s AND served AND {filter}
        ORDER BY distance LIMIT {limit}
    ) v JOIN memory_memory m ON m.id = v.memory_id AND m.state = 'active'
    ORDER BY distance, v.id
"""
_INDEXED_REQUESTS_SQL = "SELECT id::text, packed FROM memory_vector WHERE id = ANY(%s::uuid[])"
_RERANKER_VECTORS_SQL = "SELECT packed FROM memory_rereading WHERE vector_id = %s::uuid AND model = %s"


class AccessScope(NamedTuple):
    """The caller's bank id, scope and key id, which determine the memories that may be served."""

    bank: int
    scope: str = ""
    key: int | None = None


# (vector id, memory id, revision, run count, ranking boost)
type NeighborRow = tuple[str, str, str, int, float]

_cache_lock = threading.Lock()
_request_cache: LRUCache[str, representation.IndexedRequest] = LRUCache(
    16 << 20, lambda request: request.embedding.term_vectors.nbytes + 8_000
)


def search_nearest(access_scope: AccessScope, query: Vectors, model: str = "") -> list[SearchHit]:
    """`model` is the model that embedded `query`. It defaults to the bank's serving model."""
    exact = should_search_exactly(access_scope.bank, access_scope.scope)
    rows = limit_rows_per_memory(fetch_nearest_rows(access_scope, query, model, exact=exact))
    indexed_requests = _load_indexed_requests([row[0] for row in rows])
    return [SearchHit(*row[1:4], indexed_requests[row[0]], row[4]) for row in rows if row[0] in indexed_requests]


def fetch_nearest_rows(access_scope: AccessScope, query: Vectors, model: str = "", *, exact: bool) -> list[NeighborRow]:
    index_fragments = {
        "filter": f"vector_dims(embedding) = {len(query)} AND {CONFIGURE_INDEX_SQL}",
        "column": f"embedding::halfvec({len(query)})",
    }
    # The bank id is inlined so that each bank has its own plan: a small bank's plan is slow for a large one.
    fragments = {"filter": "true", "column": "embedding"} if exact else index_fragments
    sql = _NEAREST_SQL.format(limit=MAX_NEIGHBORS, bank=access_scope.bank, **fragments)
    query_literal = msgspec.json.encode(query.astype(float).round(4).tolist()).decode()
    return fetch_prepared(
        sql, {**access_scope._asdict(), "model": model or get_serving_model(access_scope.bank), "query": query_literal}
    )


def limit_rows_per_memory(rows: Iterable[NeighborRow]) -> list[NeighborRow]:
    row_counts: Counter[str] = Counter()
    selected_rows = []
    for row in rows:
        row_counts[row[1]] += 1
        if row_counts[row[1]] <= _MAX_HITS_PER_MEMORY:
            selected_rows.append(row)
    return selected_rows[:_MAX_HITS]


@cached(TTLCache(1_000, ttl=60), lock=threading.Lock())
def should_search_exactly(bank_id: int, scope: str) -> bool:
    return not Vector.objects.filter(bank=bank_id, scope__in=["", scope])[_MAX_EXACT_SEARCH_VECTORS:].exists()


def _load_indexed_requests(vector_ids: list[str]) -> dict[str, representation.IndexedRequest]:
    with _cache_lock:
        indexed_requests = {
            vector_id: _request_cache[vector_id] for vector_id in vector_ids if vector_id in _request_cache
        }
    if missing_ids := [vector_id for vector_id in vector_ids if vector_id not in indexed_requests]:
        rows = fetch_prepared(_INDEXED_REQUESTS_SQL, [missing_ids], binary=True)
        loaded = {
            vector_id: representation.unpack_indexed_request(packed, partial(_fetch_reranker_vectors, vector_id))
            for vector_id, packed in rows
        }
        with _cache_lock:
            _request_cache.update(loaded)
        indexed_requests |= loaded
    return indexed_requests


def _fetch_reranker_vectors(vector_id: str) -> bytes:
    rows = fetch_prepared(_RERANKER_VECTORS_SQL, [vector_id, settings.SECOND_MODEL], binary=True)
    return b"".join(packed for (packed,) in rows)


@cached(LRUCache(500), key=lambda hit: (hit.memory, hit.revision), lock=threading.Lock())
def load_compiled_memory(hit: SearchHit) -> CompiledMemory:
    """Returns `hit.revision` of the memory or a later one. Raises DoesNotExist if it no longer has runs."""
    rows = fetch_prepared(
        "SELECT packed FROM memory_memory WHERE id = %s::uuid AND runs > 0", [hit.memory], binary=True
    )
    if not rows:
        raise Memory.DoesNotExist
    return msgspec.msgpack.decode(rows[0][0], type=CompiledMemory)
