"""Compares Trodden with mem0 and LangGraph's Postgres store: `python -m bench.speed SUITE`."""

import argparse
import gzip
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice, takewhile
from pathlib import Path
from statistics import median

from bench import generated, suites
from bench.load import (
    BankEndpoint,
    compute_p95,
    measure_import_throughput,
    measure_latencies,
    measure_recall_throughput,
    report_lower_bound,
    report_upper_bound,
)
from bench.servers import BenchInstallation, run_peer

PEERS = ("mem0", "langgraph")
ROUNDS = 4
IMPORT_COUNT = 600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a directory with bank.jsonl.gz and cases.jsonl")
    suite = parser.parse_args().suite
    tasks = list(dict.fromkeys(case["task"] for case in suites.load_cases(suite)))
    random.Random(0).shuffle(tasks)
    runs = gzip.decompress((suite / "bank.jsonl.gz").read_bytes()).splitlines()
    with ExitStack() as stack:
        trodden = BenchInstallation(Path(stack.enter_context(tempfile.TemporaryDirectory()), "home"))
        stack.enter_context(trodden.server)
        ports = {name: stack.enter_context(run_peer(name, trodden)) for name in PEERS}
        banks = {"trodden": trodden.create_endpoint("suite")} | {
            name: BankEndpoint(port, "suite") for name, port in ports.items()
        }
        for bank in banks.values():
            measure_import_throughput(bank, runs)
            measure_latencies(
                bank, [generated.generate_task(task_type, "warm") for task_type in generated.get_task_types()[:50]]
            )
        idle_p95 = compare_latency(banks, tasks)
        compare_throughput(banks, tasks)
        compare_import(trodden.create_endpoint("import"), BankEndpoint(ports["mem0"], "import"))
        measure_recall_during_import(banks["trodden"], trodden.create_endpoint("busy"), tasks, idle_p95)
        rss, uss = trodden.measure_web_worker_megabytes()
        report_upper_bound(
            "A web worker's resident memory, MB", rss, 300, f"{uss:.0f} MB of it is shared with no other"
        )


def compare_latency(banks: dict[str, BankEndpoint], tasks: list[str]) -> float:
    """Interleaves the systems, so that machine noise affects all of them. Returns Trodden's p95."""
    durations: dict[str, list[float]] = {name: [] for name in banks}
    for round_index in range(ROUNDS):
        for name, bank in banks.items():
            time.sleep(0.5)
            durations[name] += measure_latencies(bank, tasks[round_index::ROUNDS])
    for metric, statistic, limit in (("median", median, 0.5), ("95th percentile", compute_p95, 1)):
        results = {name: 1000 * statistic(seconds) for name, seconds in durations.items()}
        ratio = results["trodden"] / min(results[name] for name in PEERS)
        report_upper_bound(f"Recall, {metric} / the faster peer's", ratio, limit, _format_values(results, "ms"))
    return compute_p95(durations["trodden"])


def compare_throughput(banks: dict[str, BankEndpoint], tasks: list[str]) -> None:
    unique_tasks = list(islice(_generate_unique_tasks(tasks), 2 * len(tasks)))
    results = {name: measure_recall_throughput(bank, unique_tasks) for name, bank in banks.items()}
    ratio = results["trodden"] / max(results[name] for name in PEERS)
    report_lower_bound("Recalls a second / the faster peer's", ratio, 2, _format_values(results, "a second"))


def compare_import(trodden: BankEndpoint, mem0: BankEndpoint) -> None:
    runs = generated.generate_bodies(range(IMPORT_COUNT), pages=9)
    results = {"trodden": measure_import_throughput(trodden, runs), "mem0": measure_import_throughput(mem0, runs)}
    report_lower_bound(
        "Import of 20 KB runs / mem0's adds",
        results["trodden"] / results["mem0"],
        2,
        _format_values(results, "a second"),
    )


def measure_recall_during_import(
    recall_bank: BankEndpoint, import_bank: BankEndpoint, tasks: list[str], idle_p95: float
) -> None:
    runs = generated.generate_bodies(range(IMPORT_COUNT), pages=9)
    with ThreadPoolExecutor(1) as pool:
        import_future = pool.submit(measure_import_throughput, import_bank, runs)
        busy_p95 = compute_p95(
            measure_latencies(
                recall_bank, takewhile(lambda _: not import_future.done(), _generate_unique_tasks(tasks[::-1]))
            )
        )
    report_upper_bound(
        "Recall during an import, p95 / idle",
        busy_p95 / idle_p95,
        3,
        f"{1000 * busy_p95:.1f} ms, {import_future.result():.0f} runs/s",
    )


def _generate_unique_tasks(tasks: list[str]) -> Iterator[str]:
    """Cycles through `tasks` with extra spaces, which defeat caches without changing the meaning."""
    for number, task in enumerate(cycle(tasks)):
        yield task.replace(" ", " " * (2 + number // len(tasks)), 1)


def _format_values(values: dict[str, float], unit: str) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in values.items()) + f" {unit}"


if __name__ == "__main__":
    main()
