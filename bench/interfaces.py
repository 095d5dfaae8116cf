"""Recall latency per interface and on large inputs, relative to plain HTTP: `python -m bench.interfaces`."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

from mcp import Client, StdioServerParameters
from trodden_client import Trodden as TroddenClient

from bench import generated
from bench.load import BankEndpoint, measure_import_throughput
from bench.servers import BenchInstallation
from testkit.installation import build_manage_command

TASK_TYPE_COUNT = 200
# The command that `setup claude-code` generates.
_HOOK_COMMAND = [sys.executable, "-m", "trodden_client", "hook"]
_numbers = count()


def generate_next_task() -> str:
    number = next(_numbers)
    return generated.generate_task(generated.get_task_types()[number % TASK_TYPE_COUNT], f"asked-{number}")


def measure_median_seconds(function: Callable[[], object], repeats: int = 40) -> float:
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return median(durations)


async def measure_mcp(environment: dict[str, str]) -> float:
    program, *arguments = build_manage_command("mcp")
    durations = []
    async with Client(StdioServerParameters(command=program, args=arguments, env=environment)) as client:
        for _ in range(40):
            start = time.perf_counter()
            await client.call_tool("recall", {"task": generate_next_task()})
            durations.append(time.perf_counter() - start)
    return median(durations)


def measure_interfaces(trodden: BenchInstallation, bank: BankEndpoint) -> dict[str, float]:
    url = trodden.server.url
    client, environment = TroddenClient(url, bank.key), trodden.environment | {"TRODDEN_URL": url}
    environment["TRODDEN_KEY"] = bank.key

    def recall_with_client() -> None:
        with client.task(generate_next_task()):
            pass

    def recall_with_hook() -> None:
        event = json.dumps({"hook_event_name": "UserPromptSubmit", "cwd": "/", "prompt": generate_next_task()}).encode()
        subprocess.run(_HOOK_COMMAND, input=event, env=environment, capture_output=True, check=True)

    return {
        "The Python client": measure_median_seconds(recall_with_client),
        "MCP over standard input": asyncio.run(measure_mcp(environment)),
        "The Claude Code hook": measure_median_seconds(recall_with_hook, 5),
        "The `recall` command": measure_median_seconds(
            lambda: trodden.check_output("recall", generate_next_task(), "--bank", "timed"), 3
        ),
    }


def measure_large_inputs(bank: BankEndpoint) -> dict[str, float]:
    def post(path: str, **body: object) -> object:
        return bank.call_api(path, json.dumps(body).encode())

    recall_id = bank.recall(generate_next_task())["id"]
    call = {"tool": "get_record", "args": {"number": "RC-0000001"}}
    short_messages, long_messages = (
        generated.generate_run(generated.get_task_types()[0], "so-far", pages=pages)["messages"] for pages in (47, 497)
    )
    page = json.dumps([message["content"] for message in long_messages if message["role"] == "tool"])
    return {
        "A check on a run of 50 steps": measure_median_seconds(
            lambda: post(f"recalls/{recall_id}/check", call=call, messages=short_messages)
        ),
        "A check on a run of 500 steps": measure_median_seconds(
            lambda: post(f"recalls/{recall_id}/check", call=call, messages=long_messages), 5
        ),
        "A recall in a run of 50 steps": measure_median_seconds(lambda: post("recall", messages=short_messages), 10),
        "A recall in a run of 500 steps": measure_median_seconds(lambda: post("recall", messages=long_messages), 5),
        "A task of 3,000 characters": measure_median_seconds(
            lambda: post("recall", task=" ".join(generate_next_task() for _ in range(40))), 10
        ),
        "A task of 30,000 characters": measure_median_seconds(
            lambda: post("recall", task=" ".join(generate_next_task() for _ in range(370))), 5
        ),
        "An observation of 100 KB": measure_median_seconds(
            lambda: post("recall", task=generate_next_task(), observation=page[:100_000]), 10
        ),
        "An observation of 1 MB": measure_median_seconds(
            lambda: post("recall", task=generate_next_task(), observation=page[:1_000_000]), 5
        ),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory, (trodden := BenchInstallation(Path(directory, "home"))).server:
        bank = trodden.create_endpoint("timed")
        measure_import_throughput(bank, generated.generate_bodies(range(TASK_TYPE_COUNT)))
        time.sleep(5)
        baseline_seconds = measure_median_seconds(lambda: bank.recall(generate_next_task()), 200)
        print(f"A recall over HTTP takes {1000 * baseline_seconds:.1f} ms. As multiples of that:")
        for name, seconds in (measure_interfaces(trodden, bank) | measure_large_inputs(bank)).items():
            print(f"  {name:<34}{seconds / baseline_seconds:>8.1f}")


if __name__ == "__main__":
    main()
