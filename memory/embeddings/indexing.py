"""Writes memories' vectors, and migrates a bank to another embedding model without interrupting recall."""

import hashlib
import random
import threading
import time
import uuid
from collections.abc import Mapping, Sequence

from cachetools import TTLCache, cached
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from banks.prepared import fetch_prepared
from memory.embeddings import representation
from memory.embeddings.model_loader import get_base_encoder
from memory.models import Contribution, Memory, MemoryState, Rereading, Vector

# How long a process caches its choice of model for a bank that has vectors of two models.
MODEL_CACHE_TTL_SECONDS = 5
_BATCH_SIZE = 50
_RERANKER_BATCH_SIZE = 4
_RERANKER_CANDIDATE_COUNT = 200

# The first and last model name among the vectors of `banks_bank b`; empty if it has none. For min() and max(), the
# planner may choose to read all of a bank's vectors.
MODEL_RANGE_SQL = """array_remove(ARRAY[
    (SELECT model FROM memory_vector WHERE bank_id = b.id ORDER BY model LIMIT 1),
    (SELECT model FROM memory_vector WHERE bank_id = b.id ORDER BY model DESC LIMIT 1)
], NULL)"""


def get_serving_model(bank_id: int) -> str:
    rows = fetch_prepared(f"SELECT {MODEL_RANGE_SQL} FROM banks_bank b WHERE b.id = %s", [bank_id])
    return select_serving_model(bank_id, rows[0][0] if rows else [])


def select_serving_model(bank_id: int, model_range: Sequence[str]) -> str:
    """The model with the most vectors in the bank. The configured model wins a tie."""
    configured_model: str = settings.EMBEDDING_MODEL
    if not model_range:
        return configured_model
    first, last = model_range
    return first if first == last else _find_largest_model(bank_id, configured_model)


@cached(TTLCache(10_000, ttl=MODEL_CACHE_TTL_SECONDS), lock=threading.Lock())
def _find_largest_model(bank_id: int, configured_model: str) -> str:
    counts = dict(Vector.objects.filter(bank=bank_id).values_list("model").annotate(count=Count("*")))
    return str(max(counts, key=lambda model: (counts[model], model == configured_model), default=configured_model))


def sync_vectors(samples: Mapping[Memory, Sequence[Contribution]]) -> None:
    """Deletes vectors outside each memory's sample and creates the missing ones. The caller holds the locks."""
    existing = set(Vector.objects.filter(memory__in=samples).values_list("model", "contribution_id"))
    if obsolete_ids := {pk for _, pk in existing} - {
        contribution.pk for sample in samples.values() for contribution in sample
    }:
        Vector.objects.filter(contribution__in=obsolete_ids).delete()
    model_by_bank = {bank_id: get_serving_model(bank_id) for bank_id in {memory.bank_id for memory in samples}}
    new_vectors = [
        _build_vector(memory, contribution, model)
        for memory, sample in samples.items()
        for model in {model_by_bank[memory.bank_id], settings.EMBEDDING_MODEL}
        for contribution in sample
        if (model, contribution.pk) not in existing
    ]
    _insert_vectors(new_vectors)


def _insert_vectors(vectors: list[Vector]) -> None:
    Vector.objects.bulk_create(vectors, ignore_conflicts=True)
    Rereading.objects.bulk_create([Rereading(vector=vector) for vector in vectors], ignore_conflicts=True)


def _build_vector(memory: Memory, contribution: Contribution, model: str) -> Vector:
    run_procedure = contribution.run_procedure
    indexed_request = representation.build_indexed_request(
        get_base_encoder(model), run_procedure.procedure, run_procedure.trajectory
    )
    packed = representation.pack_indexed_request(indexed_request)
    return Vector(
        # Ties in distance are broken by id, so the id starts with bytes that do not depend on the bank.
        id=uuid.UUID(bytes=hashlib.sha256(model.encode() + packed).digest()[:10] + memory.pk.bytes[-6:]),
        bank_id=memory.bank_id,
        scope=memory.scope,
        private_to_id=memory.private_to_id,
        served=memory.state == MemoryState.ACTIVE,
        memory=memory,
        contribution=contribution,
        model=model,
        embedding=indexed_request.embedding.sentence_vector,
        packed=packed,
    )


def ensure_index() -> None:
    """Creates the partial HNSW index for the model's dimension count. All dimensions share one column."""
    dimensions = get_base_encoder(settings.EMBEDDING_MODEL).dimensions
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s) IS NULL", [f"vectors_{dimensions}"])
        if cursor.fetchall()[0][0]:
            cursor.execute(
                f"CREATE INDEX IF NOT EXISTS vectors_{dimensions} ON memory_vector "
                f"USING hnsw ((embedding::halfvec({dimensions})) halfvec_ip_ops) "
                f"WHERE vector_dims(embedding) = {dimensions}"
            )


def migrate_embeddings(bank_id: int) -> None:
    """Embeds the bank with the configured model in batches, then deletes the vectors of other models."""
    model = settings.EMBEDDING_MODEL
    old_vectors = Vector.objects.filter(Q(model__lt=model) | Q(model__gt=model), bank=bank_id)
    if not old_vectors.exists():
        return
    ensure_index()
    replacements = Vector.objects.filter(model=model, contribution=OuterRef("contribution"))
    while pending_ids := list(old_vectors.exclude(Exists(replacements)).values_list("pk", flat=True)):
        for start in range(0, len(pending_ids), _BATCH_SIZE):
            _embed_replacements(Vector.objects.filter(pk__in=pending_ids[start : start + _BATCH_SIZE]), model)
    time.sleep(2 * MODEL_CACHE_TTL_SECONDS)
    old_vectors.filter(Exists(replacements)).delete()


def _embed_replacements(old_vectors: QuerySet[Vector], model: str) -> None:
    """Embeds before it locks the memories, and discards a vector whose contribution has changed in the meantime."""
    new_vectors = [
        _build_vector(old.memory, old.contribution, model)
        for old in old_vectors.select_related("memory", "contribution")
    ]
    with transaction.atomic():
        memories = Memory.objects.filter(pk__in={vector.memory_id for vector in new_vectors})
        states = dict(memories.select_for_update(no_key=True).order_by("pk").values_list("pk", "state"))
        current_rows = set(old_vectors.values_list("memory_id", "contribution_id", "contribution__packed"))
        current_vectors = [
            vector
            for vector in new_vectors
            if (vector.memory_id, vector.contribution_id, vector.contribution.packed) in current_rows
        ]
        for vector in current_vectors:
            vector.served = states[vector.memory_id] == MemoryState.ACTIVE
        _insert_vectors(current_vectors)


def _get_due_rereadings() -> QuerySet[Rereading]:
    if not (model := settings.SECOND_MODEL):
        return Rereading.objects.none()
    return Rereading.objects.filter(Q(model__lt=model) | Q(model__gt=model)).order_by("model")


def has_due_reranker_embeddings() -> bool:
    return _get_due_rereadings().exists()


def embed_reranker_batch() -> bool:
    """Precomputes one batch of reranker embeddings, to keep that work out of recalls. False if none is due."""
    model = settings.SECOND_MODEL
    due_ids = list(_get_due_rereadings().values_list("pk", flat=True)[:_RERANKER_CANDIDATE_COUNT])
    # No row is locked. With a random sample, workers on several hosts rarely embed the same request.
    batch_ids = random.sample(due_ids, min(len(due_ids), _RERANKER_BATCH_SIZE))
    for pk, packed in Vector.objects.filter(pk__in=batch_ids).values_list("pk", "packed"):
        embedding = representation.embed_text(
            get_base_encoder(model), representation.unpack_indexed_request(packed).embedding.normalized_text
        )
        Rereading.objects.filter(pk=pk).update(model=model, packed=representation.pack_vectors(embedding))
    return bool(due_ids)
