"""Times every page of a large bank against BUDGET_MS: `python -m bench.pages [--runs 100000] [--steps 5000]`.

Each time is the median of several requests through the Django test client. The bank is built once per size and then
reused, so set TRODDEN_HOME to a disposable directory. Exits with 1 if a page is too slow.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import chain
from typing import Any
from urllib.parse import urlencode

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
django.setup()

from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from banks.models import Bank
from banks.services import ensure_bank
from memory.embeddings.indexing import ensure_index
from memory.embeddings.model_loader import get_base_encoder
from testkit import large_bank
from testkit.crawler import crawl_pages
from trodden import database
from trodden.demo.seed import EXAMPLE_TASK

BUDGET_MS = 200
_LARGE_SCAN_ROWS = 10_000


@transaction.atomic
def build_bank(name: str, runs: int, memories: int, steps: int) -> None:
    bank = ensure_bank(name=name)
    large_bank.seed_bank(bank)
    with connection.cursor() as cursor:
        # Rebuilding the index afterwards is much faster than updating it for each row.
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL maintenance_work_mem = '512MB'")
        cursor.execute(f"DROP INDEX IF EXISTS vectors_{get_base_encoder(settings.EMBEDDING_MODEL).dimensions}")
        cursor.execute("SET CONSTRAINTS ALL DEFERRED")
        large_bank.grow_bank(bank, size=runs, memories=memories)
        cursor.execute("ANALYZE; SET CONSTRAINTS ALL IMMEDIATE")
    ensure_index()
    large_bank.add_long_runs(bank, steps)


def get_worst_case_urls(bank: Bank, steps: int) -> dict[str, str]:
    """Maps the URLs of expensive pages that the crawler does not reach to their labels."""
    long_run = bank.trajectories.get(external_id=large_bank.LONG_RUN).pk
    source = bank.trajectories.get(external_id=large_bank.LONG_SCOPE)
    memory, playground_query = (
        bank.memories.filter(scope=source.scope)[0].pk,
        {"task": source.task, "scope": source.scope},
    )
    cases = {
        reverse("review-run", args=[bank.name, long_run]): "the long run in review",
        reverse("review-note", args=[bank.name, long_run]): "the long run's note in review",
        reverse("memory", args=[bank.name, memory]): "a memory of a long run",
        reverse("playground", args=[bank.name], query=playground_query): "the playground beside a long run",
        reverse("run", args=[bank.name, long_run]): "the long run",
        reverse("run", args=[bank.name, long_run], query={"step": steps}): "the long run's last step",
        reverse("run-steps", args=[bank.name, long_run], query={"from": steps // 2}): "the long run's middle",
        reverse("playground", args=[bank.name], query={"task": EXAMPLE_TASK}): "a note in the playground",
    }
    searches: dict[str, dict[str, Any]] = {
        "by meaning": {"q": "extend a loan", "by": "meaning"},
        "no match": {"q": "zeppelin"},
        "a rare scope": {"scope": "team-1"},
        "page 50": {"page": 50},
    }
    for name in ("memories", "runs", "recalls"):
        url = reverse(name, args=[bank.name])
        cases |= {f"{url}?{urlencode(query)}": f"{name}, {label}" for label, query in searches.items()}
    return cases


def find_large_scans(plan: dict[str, Any]) -> Iterator[str]:
    row_count = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    if "Relation Name" in plan and row_count > _LARGE_SCAN_ROWS:
        yield f"{plan['Node Type']} of {row_count:,.0f} rows of {plan['Relation Name']}"
    for child in plan.get("Plans", []):
        yield from find_large_scans(child)


def explain_queries(queries: list[str]) -> None:
    with connection.cursor() as cursor:
        for sql in (sql for sql in queries if sql.lstrip().startswith(("SELECT", "(SELECT"))):
            cursor.execute(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {sql}")
            for scan in find_large_scans(cursor.fetchall()[0][0][0]["Plan"]):
                print(f"{'':20}{scan}: …{sql[sql.find(' FROM ') :][:240]}")


def measure_page(client: Client, url: str, repeats: int) -> tuple[float, list[str]]:
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        client.get(url)
        durations.append(1000 * (time.perf_counter() - start))
    with CaptureQueriesContext(connection) as captured:
        client.get(url)
    return statistics.median(durations), [query["sql"] for query in captured]


def report_pages(bank: Bank, options: argparse.Namespace) -> int:
    """Returns the number of pages that failed or exceeded BUDGET_MS."""
    client = Client(SERVER_NAME="localhost", raise_request_exception=False)
    client.force_login(User.objects.get_or_create(username="bench", is_staff=True, is_superuser=True)[0])
    cases, failure_count = get_worst_case_urls(bank, options.steps), 0
    print(f"{'ms':>6} {'queries':>7}      page")
    for visit in chain(
        crawl_pages(client, [f"/b/{bank.name}/", *cases], max_per_kind=2), crawl_pages(client, ["/admin/"])
    ):
        milliseconds, queries = measure_page(client, visit.url, options.repeats)
        status = visit.response.status_code
        failure = ""
        if status >= 400 or milliseconds > BUDGET_MS:
            failure = str(status) if status >= 400 else "SLOW"
            failure_count += 1
        label = cases.get(visit.url) or visit.url.removeprefix(f"/b/{bank.name}")[:100]
        print(f"{milliseconds:6.0f} {len(queries):7} {failure:4} {label}")
        if options.explain:
            explain_queries(queries)
    return failure_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--memories", type=int, default=5_000)
    parser.add_argument("--steps", type=int, default=5_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--explain", action="store_true", help=f"list the scans that read over {_LARGE_SCAN_ROWS:,} rows"
    )
    options = parser.parse_args()
    database.start_server()
    database.migrate_schema()
    name = f"pages-{options.runs}-{options.memories}-{options.steps}"
    if not Bank.objects.filter(name=name).exists():
        build_bank(name, options.runs, options.memories, options.steps)
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
    bank = Bank.objects.get(name=name)
    print(f"{bank.trajectories.count():,} runs, {bank.memories.count():,} memories, {bank.recalls.count():,} recalls")
    # Runs the same warm-up as a web worker.
    import_module("trodden.wsgi")
    failure_count = report_pages(bank, options)
    print(f"{failure_count} failed or took over {BUDGET_MS} ms.")
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
