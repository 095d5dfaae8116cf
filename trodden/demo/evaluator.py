"""An evaluator for `improve`, which runs the stochastic agent with a playbook.

python -m trodden.demo.evaluator           reads a request, and prints a result for each attempt
python -m trodden.demo.evaluator --runs N  prints labelled runs of N scenarios, for `ingest`
"""

import argparse
import json
import sys
from collections.abc import Iterator

from trodden.demo.library import JsonRecord
from trodden.demo.stochastic_agent import generate_stochastic_run

ATTEMPTS_PER_SCENARIO = 4


def generate_labelled_runs(scenario_count: int, first_seed: int = 0) -> list[JsonRecord]:
    return [
        generate_stochastic_run(seed, attempt)
        for seed in range(first_seed, first_seed + scenario_count)
        for attempt in range(ATTEMPTS_PER_SCENARIO)
    ]


def iter_results(request: JsonRecord) -> Iterator[JsonRecord]:
    rules = [line.removeprefix("- ") for line in request["playbook"].splitlines()]
    for task in request["tasks"]:
        seed = task["metadata"].get("seed")
        # These attempts differ from the stored ones and are the same for every playbook, so the samples are paired.
        for attempt in range(ATTEMPTS_PER_SCENARIO, 2 * ATTEMPTS_PER_SCENARIO):
            success = seed is not None and generate_stochastic_run(seed, attempt, rules)["outcome"]["success"]
            yield {"id": task["id"], "success": success}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, metavar="N")
    scenario_count = parser.parse_args().runs
    records = (
        iter_results(json.load(sys.stdin.buffer)) if scenario_count is None else generate_labelled_runs(scenario_count)
    )
    for record in records:
        print(json.dumps(record))


if __name__ == "__main__":
    main()
