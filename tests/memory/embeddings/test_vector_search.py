import uuid

import numpy as np
from django.db import connection

from memory.embeddings import vector_search
from memory.models import Vector
from trodden import pipeline
from trodden.demo.seed import generate_sample_runs


def test_index_search_finds_a_vector_despite_nearer_ones_in_another_scope(bank, create_api_client):
    create_api_client().post("trajectories", generate_sample_runs()[0])
    pipeline.drain_queues()
    target = Vector.objects.first()
    generator = np.random.default_rng(0)
    query = generator.normal(size=384)
    query /= np.linalg.norm(query)
    Vector.objects.exclude(pk=target.pk).delete()
    Vector.objects.bulk_create(
        Vector(
            id=uuid.UUID(int=index),
            bank=bank,
            scope="other",
            served=True,
            memory_id=target.memory_id,
            contribution_id=target.contribution_id,
            model=target.model,
            embedding=query + generator.normal(scale=0.05, size=384),
        )
        for index in range(400)
    )
    with connection.cursor() as cursor:
        # With sorting disabled, only the HNSW index can produce the order.
        cursor.execute("SET LOCAL enable_sort = off")
    rows = vector_search.fetch_nearest_rows(vector_search.AccessScope(bank.pk), query, exact=False)
    assert [row[0] for row in rows] == [str(target.pk)]
