"""The embedded Postgres on emulated processors, so that the result does not depend on the one that runs the tests."""

import platform
import shutil
import subprocess

import pytest

# Covers the casts, distance functions and index that Trodden uses.
VECTOR_SQL = """
CREATE EXTENSION vector
CREATE TABLE items AS SELECT n, array_fill(n::real, ARRAY[384])::vector AS embedding FROM generate_series(1, 20) n
CREATE INDEX ON items USING hnsw ((embedding::halfvec(384)) halfvec_ip_ops)
SET enable_seqscan = off
SELECT n AS nearest FROM items ORDER BY embedding::halfvec(384) <#> array_fill(1, ARRAY[384])::halfvec LIMIT 1
SELECT min(embedding <#> embedding) AS product FROM items
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The installed Postgres is not an x86-64 build.")
@pytest.mark.parametrize("cpu_model", ["Haswell", "EPYC-Rome"])
def test_pgvector_runs_without_avx512(installation, cpu_model):
    server = installation.postgres
    server.acquire()
    server.release()
    command, options = server.build_command("postgres", server.data_directory, "--single")
    result = subprocess.run(
        [shutil.which("qemu-x86_64") or "qemu-x86_64", "-cpu", cpu_model, *command, "postgres"],
        input=VECTOR_SQL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )
    assert result.returncode == 0, result.stderr
    assert 'nearest = "20"' in result.stdout
    assert 'product = "-153600"' in result.stdout
