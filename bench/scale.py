"""Compares a bank of 100,000 memories with one of 1,000: `python -m bench.scale DIRECTORY`.

The first invocation fills both banks in DIRECTORY, which is slow. Later ones reuse them.
"""

import argparse
import json
import os
import random
import time
import tracemalloc
from itertools import count
from pathlib import Path
from statistics import fmean, median

import django
import psycopg

from bench import generated
from bench.load import (
    BankEndpoint,
    measure_import_throughput,
    measure_latencies,
    measure_recall_throughput,
    report_lower_bound,
    report_upper_bound,
)
from bench.servers import BenchInstallation

SMALL_BANK_SIZE = 1_000
RECALL_COUNT = 400
WARM_UP_COUNT = 4_000
IMPORT_COUNT = 500
SAME_PROCEDURE_COUNT = 3_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=100_000, help="for the check that memory stays flat")
    options = parser.parse_args()
    small, large = BenchInstallation(options.directory / "small"), BenchInstallation(options.directory / "large")
    with small.server, large.server:
        banks = _fill_bank(small, "small", SMALL_BANK_SIZE), _fill_bank(large, "large", options.memories)
        _fill_bank(large, "small", SMALL_BANK_SIZE)
        _wait_until_idle(small, large)
        compare_recall(*banks, options.memories)
        compare_import(small.create_endpoint(f"new-{time.time_ns()}"), banks[1])
        os.environ.update(large.environment, DJANGO_SETTINGS_MODULE="trodden.settings")
        django.setup()
        measure_index_recall("large", options.memories)
        measure_index_recall("small", SMALL_BANK_SIZE)
        measure_long_run()
        measure_memory_growth(large, banks[1], options.memories, options.requests)


def _fill_bank(trodden: BenchInstallation, name: str, size: int) -> BankEndpoint:
    bank = trodden.create_endpoint(name)
    for start in range(bank.call_api("bank")["memories"], size, SMALL_BANK_SIZE):
        measure_import_throughput(
            bank, [b"\n".join(generated.generate_bodies(range(start, min(start + SMALL_BANK_SIZE, size))))]
        )
    return bank


def _wait_until_idle(*installations: BenchInstallation) -> None:
    for trodden in installations:
        with psycopg.connect(trodden.get_conninfo(), autocommit=True) as connection:
            while connection.execute("SELECT FROM memory_rereading WHERE model = '' LIMIT 1").rowcount:
                time.sleep(1)


def _generate_tasks(bank_size: int, task_count: int) -> list[str]:
    """Tasks for procedures in the bank, with new values and usually a different template."""
    return [
        generated.generate_task(generated.get_task_types()[random.randrange(bank_size)], str(random.random()))
        for _ in range(task_count)
    ]


def compare_recall(small: BankEndpoint, large: BankEndpoint, size: int) -> None:
    durations: tuple[list[float], list[float]] = [], []
    # Warms the database cache, as on a server in production.
    measure_recall_throughput(small, _generate_tasks(SMALL_BANK_SIZE, RECALL_COUNT))
    measure_recall_throughput(large, _generate_tasks(size, WARM_UP_COUNT))
    for _ in range(4):
        for seconds, bank, bank_size in zip(durations, (small, large), (SMALL_BANK_SIZE, size), strict=True):
            seconds += measure_latencies(bank, _generate_tasks(bank_size, RECALL_COUNT // 4))
    small_ms, large_ms = (1000 * median(seconds) for seconds in durations)
    report_upper_bound(
        f"Recall, median at {size:,} / at {SMALL_BANK_SIZE:,}",
        large_ms / small_ms,
        1.5,
        f"{large_ms:.1f} and {small_ms:.1f} ms",
    )


def measure_index_recall(name: str, size: int) -> None:
    from banks.models import Bank
    from memory.embeddings import vector_search
    from memory.embeddings.model_loader import get_encoder
    from memory.embeddings.representation import embed_text, normalize_request
    from trajectories.analysis.language.clauses import parse_text

    access_scope, recall_fractions = vector_search.AccessScope(Bank.objects.get(name=name).pk), []
    for task in _generate_tasks(size, RECALL_COUNT // 2):
        query = embed_text(get_encoder(), normalize_request(parse_text(task))).sentence_vector
        exact_ids = {row[0] for row in vector_search.fetch_nearest_rows(access_scope, query, exact=True)[:5]}
        rows = vector_search.fetch_nearest_rows(
            access_scope, query, exact=vector_search.should_search_exactly(access_scope.bank, access_scope.scope)
        )
        recall_fractions.append(len(exact_ids & {row[0] for row in rows}) / len(exact_ids))
    report_lower_bound(f"Exact top five found, {name} bank, %", 100 * fmean(recall_fractions), 98)


def compare_import(empty: BankEndpoint, large: BankEndpoint) -> None:
    """Imports new procedures into an empty bank of the small installation and into the large bank."""
    start = large.call_api("bank")["memories"]
    runs = generated.generate_bodies(range(start, start + IMPORT_COUNT), pages=9)
    large_rate, empty_rate = measure_import_throughput(large, runs), measure_import_throughput(empty, runs)
    report_lower_bound(
        "Import into the large bank / an empty one",
        large_rate / empty_rate,
        1,
        f"{large_rate:.0f} and {empty_rate:.0f} a second",
    )
    numbers, task_type = count(time.time_ns()), generated.get_task_types()[0]
    measure_import_throughput(
        large,
        [
            b"\n".join(
                generated.generate_bodies((next(numbers) for _ in range(SAME_PROCEDURE_COUNT)), task_type=task_type)
            )
        ],
    )
    same_procedure_rate = measure_import_throughput(
        large, generated.generate_bodies((next(numbers) for _ in range(IMPORT_COUNT)), pages=9, task_type=task_type)
    )
    report_lower_bound(
        f"The same, where {SAME_PROCEDURE_COUNT:,} share a procedure",
        same_procedure_rate / empty_rate,
        1,
        f"{same_procedure_rate:.0f} a second",
    )


def measure_long_run() -> None:
    """Measures parsing, redacting, storing, verifying and distilling one run, in a rolled-back transaction."""
    from django.db import transaction

    from banks.services import ensure_bank
    from trajectories.factories import get_format_limits
    from trajectories.formats import read_body
    from trajectories.ingestion.run_store import store_runs
    from trodden import pipeline

    def ingest_run(pages: int) -> float:
        body = json.dumps(generated.generate_run(generated.get_task_types()[0], "long", pages=pages)).encode()
        with transaction.atomic():
            start = time.perf_counter()
            store_runs(bank=ensure_bank(name="long"), runs=list(read_body(body, get_format_limits())))
            pipeline.drain_queues()
            transaction.set_rollback(True)
            return time.perf_counter() - start

    def measure_peak_bytes(pages: int) -> int:
        tracemalloc.start()
        ingest_run(pages)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    short_seconds, long_seconds = (min(ingest_run(pages) for _ in range(3)) for pages in (200, 2_000))
    report_upper_bound(
        "A run of 2,000 calls / 200, time",
        long_seconds / short_seconds,
        12,
        f"{long_seconds:.2f} and {short_seconds:.2f} s",
    )
    report_upper_bound("A run of 2,000 calls / 200, memory", measure_peak_bytes(2_000) / measure_peak_bytes(200), 12)


def measure_memory_growth(trodden: BenchInstallation, bank: BankEndpoint, size: int, requests: int) -> None:
    samples = []
    for _ in range(10):
        measure_recall_throughput(bank, _generate_tasks(size, requests // 10))
        samples.append(trodden.measure_web_worker_megabytes()[0])
    formatted_samples = " ".join(f"{megabytes:.0f}" for megabytes in samples)
    report_upper_bound(
        f"Web worker after {requests:,} recalls, MB", samples[-1], 300, f"after each tenth: {formatted_samples}"
    )


if __name__ == "__main__":
    main()
