"""Reads and writes a recall suite: a directory with bank.jsonl.gz, cases.jsonl and stale.json."""

import argparse
import gzip
import json
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

from trajectories.formats import ReadLimits, read_path
from trajectories.run import Run

Json = dict[str, Any]


def load_successful_runs(suite: Path) -> list[Run]:
    runs = read_path(suite / "bank.jsonl.gz", ReadLimits())
    return [run for run in runs if isinstance(run, Run) and run.outcome and run.outcome.success]


def load_cases(suite: Path) -> list[Json]:
    return [json.loads(line) for line in (suite / "cases.jsonl").read_text(encoding="utf-8").splitlines()]


def build_call_messages(tool: str, args: Json, result: object) -> list[Json]:
    """A call and its result, as chat messages."""
    tool_call = {
        "id": uuid.uuid4().hex[:8],
        "type": "function",
        "function": {"name": tool, "arguments": json.dumps(args)},
    }
    result_message = {"role": "tool", "tool_call_id": tool_call["id"], "content": json.dumps(result)}
    return [{"role": "assistant", "tool_calls": [tool_call]}, result_message]


def build_envelope(name: str, messages: list[Json]) -> Json:
    return {"id": name, "messages": messages, "outcome": {"success": True, "verifier": "sample"}}


def write_suite(suite: Path, runs: list[tuple[Json, list[str]]], cases: list[Json]) -> None:
    """`runs` pairs each envelope with the values that must not appear in any note."""
    stale = {
        "group_of": {run["id"]: run["id"] for run, _ in runs},
        "values": {run["id"]: source_values for run, source_values in runs},
    }
    suite.mkdir(parents=True, exist_ok=True)
    (suite / "bank.jsonl.gz").write_bytes(gzip.compress("".join(f"{json.dumps(run)}\n" for run, _ in runs).encode()))
    (suite / "cases.jsonl").write_text("".join(f"{json.dumps(case)}\n" for case in cases))
    (suite / "stale.json").write_text(json.dumps(stale))


def write_instruction_suite(results: Path, suite: Path, output_directory: Path) -> None:
    """Writes the bank of `suite`, with the unconditional instructions of the τ-bench `results` as cases."""
    write_tools = next(case["among"] for case in load_cases(suite) if "among" in case)
    tasks = {run["info"]["task"]["instruction"]: run["info"]["task"] for run in json.loads(results.read_bytes())}
    cases = [
        {"set": "instructions", "task": text, "writes": writes, "among": write_tools}
        for text, task in tasks.items()
        if (writes := sorted({action["name"] for action in task["actions"]} & set(write_tools)))
        if not re.search(r"\bif\b", text, re.IGNORECASE)
    ]
    write_suite(output_directory, [], cases)
    shutil.copyfile(suite / "bank.jsonl.gz", output_directory / "bank.jsonl.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a recall suite from the instructions in tau-bench results.")
    parser.add_argument("results", type=Path)
    parser.add_argument("suite", type=Path)
    parser.add_argument("output_directory", type=Path)
    options = parser.parse_args()
    write_instruction_suite(options.results, options.suite, options.output_directory)


if __name__ == "__main__":
    main()
