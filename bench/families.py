"""Builds a recall suite from the task families in families.txt: `python -m bench.families DIRECTORY`."""

import argparse
import hashlib
import re
from pathlib import Path

from bench import suites
from bench.suites import Json

_VALUE = re.compile(r"<(\w+)\|([^>]+)>")
_SETS = {"+": "same", "~": "reworded", "!": "contrary", "?": "unknown"}


def _build_run(name: str, calls: list[tuple[str, list[str]]], annotated_task: str) -> tuple[Json, list[str]]:
    """Returns a run in which each call returns the id that the next takes, and the run's values."""
    values = dict(_VALUE.findall(annotated_task))
    for parameter in (parameter for _, parameters in calls for parameter in parameters):
        digest = hashlib.sha256(f"{name}{parameter}".encode()).hexdigest()
        values.setdefault(
            parameter, f"k{int(digest[:8], 16)}" if parameter[0] == "^" else f"Sample wording {digest[:6]}"
        )
    messages: list[Json] = [{"role": "user", "content": _VALUE.sub(r"\2", annotated_task)}]
    for index, (tool, parameters) in enumerate(calls):
        arguments = {parameter.lstrip("^*"): values[parameter] for parameter in parameters}
        later_ids = [
            parameter
            for _, later_parameters in calls[index + 1 :]
            for parameter in later_parameters
            if parameter[0] == "^"
        ]
        result = {"found": [{parameter[1:]: values[parameter] for parameter in later_ids[:1]}], "note": "sample"}
        messages += suites.build_call_messages(tool, arguments, result)
    return suites.build_envelope(name, messages), [value for value in values.values() if len(value) > 2]


def write_families_suite(output_directory: Path) -> None:
    runs, cases = [], []
    for number, block in enumerate(Path(__file__).with_suffix(".txt").read_text().strip().split("\n\n")[1:]):
        name, (header, source_line, *tasks) = f"family-{number}", block.split("\n")
        calls = [
            (tool, re.findall(r"[\w^*]+", parameter_list))
            for tool, parameter_list in re.findall(r"(\w+)\(([^)]*)\)", header)
        ]
        runs.append(_build_run(name, calls, source_line[2:]))
        for line in tasks:
            expected_args = [
                [tool, key, value] for key, value in _VALUE.findall(line) for tool, keys in calls if key in keys
            ]
            expected = {"sources": [name], "args": expected_args} if line[0] in "+~" else {"none": True}
            cases.append({"set": _SETS[line[0]], "task": _VALUE.sub(r"\2", line[2:]), **expected})
    suites.write_suite(output_directory, runs, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    write_families_suite(parser.parse_args().output_directory)


if __name__ == "__main__":
    main()
