import pytest
from django.db import connection

from memory.embeddings import indexing, vector_search
from memory.embeddings.model_loader import get_encoder
from memory.models import Rereading, Vector
from reuse.selection import scoring
from tests.support.runs.run_builders import BOOKING_RUNS, CANCEL_BOOKING_TASK, build_booking_run
from trodden.tasks.intake import precompute_reranker_embeddings, reindex_banks


def test_index_search_equals_exact_search(ingest_runs, recall_task, monkeypatch):
    ingest_runs(*BOOKING_RUNS)
    exact_sources = recall_task(CANCEL_BOOKING_TASK).sources
    monkeypatch.setattr(vector_search, "should_search_exactly", lambda *_: False)
    assert recall_task(CANCEL_BOOKING_TASK).sources == exact_sources


def test_model_change_re_embeds_without_interrupting_recall(
    bank, ingest_runs, recall_task, settings, monkeypatch, tmp_path
):
    from sentence_transformers import SentenceTransformer

    ingest_runs(*BOOKING_RUNS)
    old_model = settings.EMBEDDING_MODEL
    SentenceTransformer(old_model, device="cpu").append(build_truncation_layer(256)).save(str(tmp_path / "narrow"))
    get_encoder()
    settings.MODEL_DIR, settings.SECOND_MODEL = tmp_path / "exported", ""
    settings.EMBEDDING_MODEL = new_model = str(tmp_path / "narrow")
    monkeypatch.setattr(indexing, "MODEL_CACHE_TTL_SECONDS", 0)

    ingest_runs(build_booking_run(4, "Cancel my booking.", "cancel_booking"))
    assert indexing.get_serving_model(bank.pk) == old_model
    assert recall_task(CANCEL_BOOKING_TASK).note

    connection.check_constraints()  # CREATE INDEX fails while deferred constraint checks are pending.
    reindex_banks()
    assert {(row.model, len(row.embedding)) for row in Vector.objects.all()} == {(new_model, 256)}
    assert Vector.objects.count() == 4
    monkeypatch.setattr(vector_search, "should_search_exactly", lambda *_: False)
    assert recall_task(CANCEL_BOOKING_TASK).note


def build_truncation_layer(dimensions):
    """A layer that keeps the first `dimensions` components of a sentence vector."""
    import torch
    from sentence_transformers.sentence_transformer.modules import Dense

    return Dense(
        384, dimensions, bias=False, activation_function=torch.nn.Identity(), init_weight=torch.eye(dimensions, 384)
    )


def test_idle_worker_precomputes_reranker_embeddings(ingest_runs, recall_task, monkeypatch):
    ingest_runs(*BOOKING_RUNS)
    monkeypatch.setattr(scoring, "_ACCEPT_LOGIT", float("inf"))
    on_demand_score = recall_task(CANCEL_BOOKING_TASK).score
    precompute_reranker_embeddings()
    scoring.embed_text_cached.cache_clear()
    assert recall_task(CANCEL_BOOKING_TASK).score == pytest.approx(on_demand_score, abs=0.01)
    assert scoring.embed_text_cached.cache_info().misses == 0
    Rereading.objects.update(model="another")
    assert recall_task(CANCEL_BOOKING_TASK).note
    assert scoring.embed_text_cached.cache_info().misses > 0
