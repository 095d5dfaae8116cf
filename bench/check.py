"""Replays successful runs call by call against banks that do not contain them: `python -m bench.check PATH...`.

Each directory or file is one source. Its runs are partitioned into folds. Each fold is replayed against a bank of
the other folds, which is rolled back afterwards. Set TRODDEN_HOME to a disposable directory.
"""

import argparse
import json
import os
import random
import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
django.setup()

from django.db import transaction
from msgspec.structs import replace

from banks.models import Bank, Key
from banks.services import create_key, ensure_bank
from curation import staleness
from memory.distil.browser.browser_actions import uses_browser
from memory.models import MemoryState
from reuse.checking.services import CheckContext, find_problems, load_check_context
from reuse.feedback.adherence import classify_adherence
from reuse.schemas import Query
from reuse.services import handle_recall
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.identifiers import is_identifier_token
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.values import get_value_pattern
from trajectories.analysis.operations import find_operation
from trajectories.factories import get_format_limits
from trajectories.formats import find_trace_files, read_path
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Call, Outcome, Run, Step
from trodden import database, pipeline

COLUMNS = ("runs", "notes", "calls", "flagged", "swaps", "caught", "chosen", "chosen caught", "unfinished", "stale")
MUTATIONS = ("scaled", "transposed", "repeated", "other id")


def load_successful_runs(source: Path, include_unlabelled: bool) -> list[Run]:
    runs = (
        run for path in find_trace_files(source) for run in read_path(path, get_format_limits()) if isinstance(run, Run)
    )
    successful_runs = (
        run for run in runs if (run.outcome.success if run.outcome else include_unlabelled) and any(run.iter_calls())
    )
    return [
        replace(run, id=f"run-{number}", scope="", outcome=Outcome(True)) for number, run in enumerate(successful_runs)
    ]


def get_observed_text(run: Run, steps: list[Step]) -> str:
    """The lower-cased task, observation, results and user messages. Independent of the code under test."""
    texts = [run.task, run.observation]
    for step in steps:
        if isinstance(step, Call):
            texts.append(step.result or "")
        else:
            texts.append(step.text if step.role == "user" else "")
    return "\n".join(texts).lower()


def normalize_leaf(leaf: Any) -> str:
    return re.sub(r"^(?:#|https?://)", "", str(leaf).lower())


def generate_swaps(run: Run, number: int, call: Call, source_runs: list[Run]) -> Iterator[tuple[Call, str, bool]]:
    """Yields (`call` with one argument taken from a source run, the parameter, whether that agent chose the value).

    Skips values that `run` has observed or also passes, because they are not stale.
    """
    current_text = (
        get_observed_text(run, run.steps[: number - 1])
        + "\n".join(str(other_call.args) for _, other_call in run.iter_calls()).lower()
    )
    operation = find_operation(call)
    for param in call.args:
        if param == operation.selector:  # an operation's name is not instance data
            continue
        candidates = [
            (value, get_observed_text(source_run, source_run.steps[: source_step - 1]))
            for source_run in source_runs
            for source_step, other_call in source_run.iter_calls()
            if other_call.tool == call.tool
            and find_operation(other_call).name == operation.name
            and not other_call.error
            and (value := other_call.args.get(param)) is not None
            if any(
                normalize_leaf(leaf) not in current_text for leaf in iter_leaves(value) if not isinstance(leaf, bool)
            )
        ]
        if candidates:
            value, source_text = random.Random(f"{run.id} {number} {param}").choice(candidates)
            new_values = [text for leaf in iter_leaves(value) if (text := normalize_leaf(leaf)) not in current_text]
            was_observed = any(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", source_text) for text in new_values)
            yield replace(call, args=call.args | {param: value}), param, not was_observed


def generate_mutations(run: Run, number: int) -> Iterator[tuple[str, Call, list[Step]]]:
    """Yields (one of MUTATIONS, a wrong form of the write at step `number`, the steps before it)."""
    call, previous_steps = run.steps[number - 1], run.steps[: number - 1]
    assert isinstance(call, Call)
    operation = find_operation(call)
    args, user_text = operation.args, " ".join([run.task, *(turn.text for _, turn in run.iter_messages("user"))])

    def replace_arguments(changes: dict[str, Any]) -> Call:
        if operation.wrapper:
            changes = {operation.wrapper: json.dumps(args | changes)}
        return replace(call, args=call.args | changes, result=None)

    yield "repeated", replace_arguments({}), run.steps[:number]
    for param, value in args.items():
        if type(value) in (int, float) and value and re.search(rf"(?<![\w.]){value:g}\b", user_text):
            yield "scaled", replace_arguments({param: value * 100}), previous_steps
    ids = {param: value for param, value in args.items() if isinstance(value, str) and is_identifier_token(value)}
    for (first, first_id), (second, second_id) in combinations(ids.items(), 2):
        if first_id != second_id and get_value_pattern(first_id) == get_value_pattern(second_id):
            yield "transposed", replace_arguments({first: second_id, second: first_id}), previous_steps
    lookup_keys = [str(leaf) for step in previous_steps if isinstance(step, Call) for leaf in iter_leaves(step.args)]
    other_ids = [key for key in lookup_keys if is_identifier_token(key) and key not in ids.values()]
    for param, value in ids.items():
        if other_ids and value not in user_text and other_ids[-1][:2] != value[:2]:
            yield "other id", replace_arguments({param: other_ids[-1]}), previous_steps


def replay_run(run: Run, context: CheckContext, source_runs: list[Run], verbose: bool) -> Counter[str]:
    counts = Counter(runs=1, notes=1 if context.note else 0)

    def record_event(column: str, occurred: Any, is_unexpected: bool, *details: Any) -> None:
        if occurred:
            counts[column] += 1
        if verbose and is_unexpected:
            print(column.upper(), run.id, *(str(part)[:200] for part in details))

    for number, call in run.iter_calls():
        if call.by_user or classify_call(call) == "scratch":
            continue
        has_failed, is_write = call.error, classify_call(call) == "effect"
        previous_steps, call = run.steps[: number - 1], replace(call, result=None)
        problems = find_problems(context, call, previous_steps)
        counts["calls"] += 1
        record_event("flagged", problems, bool(problems), call.tool, call.args, problems)
        counts["flagged and failed"] += bool(problems) and has_failed
        if context.note and is_write and not has_failed and not problems and not uses_browser(run):
            for mutation, mutated, steps in generate_mutations(run, number):
                caught = bool(find_problems(context, mutated, steps))
                counts[mutation] += 1
                record_event(f"{mutation} caught", caught, not caught, mutated.tool, mutated.args, run.task)
        for swapped, param, chosen in generate_swaps(run, number, call, source_runs):
            params = find_operation(swapped).args if param == find_operation(swapped).wrapper else [param]
            caught = any(problem.param in params for problem in find_problems(context, swapped, previous_steps))
            counts["chosen" if chosen else "swaps"] += 1
            record_event(
                "chosen caught" if chosen else "caught", caught, not caught, call.tool, param, swapped.args[param]
            )
    if context.note:
        problems = find_problems(context, None, run.steps)
        record_event("unfinished", problems, bool(problems), problems, run.task)
        counts[classify_adherence(context.note, run)[0]] += 1
    return counts


def recall_for_run(bank: Bank, key: Key, run: Run, stored_runs: dict[str, Run]) -> tuple[CheckContext, list[Run]]:
    query = Query(task=run.task[:30_000], observation=run.observation[:200_000])
    answer = handle_recall(bank_id=bank.pk, key=key, query=query)
    return load_check_context(key, answer.id), [stored_runs[source.trajectory] for source in answer.sources]


def cross_validate(runs: list[Run], fold_count: int, verbose: bool) -> dict[str, Counter[str]]:
    counts = {"": Counter[str](), " (browser)": Counter[str]()}
    for fold in range(fold_count):
        stored_runs = {run.id: run for number, run in enumerate(runs) if number % fold_count != fold}
        with transaction.atomic():
            bank = ensure_bank(name=f"replay-{fold}")
            key, _ = create_key(bank=bank, role="harness")
            store_runs(bank=bank, runs=list(stored_runs.values()))
            pipeline.drain_queues()
            if failed_run := bank.trajectories.exclude(error="").first():
                raise SystemExit(
                    f"Processing run {failed_run.external_id} failed, so the results are invalid: {failed_run.error}"
                )
            for run in runs[fold::fold_count]:
                suffix = " (browser)" if uses_browser(run) else ""
                counts[suffix].update(replay_run(run, *recall_for_run(bank, key, run, stored_runs), verbose))
            staleness.sweep_bank(bank=bank)
            counts[""]["stale"] += bank.memories.filter(state=MemoryState.STALE).count()
            transaction.set_rollback(True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--unlabelled", action="store_true", help="treat unlabelled runs as successful")
    parser.add_argument("--verbose", action="store_true", help="print each call flagged and each swap missed")
    options = parser.parse_args()
    database.start_server()
    database.migrate_schema()
    rows: dict[str, Counter[str]] = {}
    for source in options.sources:
        if len(runs := load_successful_runs(source, options.unlabelled)) > 1:
            counts_by_suffix = cross_validate(runs, options.folds, options.verbose)
            rows |= {source.name + suffix: counts for suffix, counts in counts_by_suffix.items() if counts["runs"]}
    total = rows["all"] = sum(rows.values(), Counter())
    print(f"{'':28}", *COLUMNS, sep=" | ")
    for name, counts in rows.items():
        print(f"{name:28}", *(f"{counts[column]:>{len(column)}}" for column in COLUMNS), sep=" | ")
    flagged, caught = total["flagged"] / max(total["calls"], 1), total["caught"] / max(total["swaps"], 1)
    print(f"Flagged {flagged:.2%}, caught {caught:.2%}.")
    print(f"Of the flagged calls, {total['flagged and failed']} failed when the run made them.")
    print("Wrong writes caught:", {kind: f"{total[f'{kind} caught']} of {total[kind]}" for kind in MUTATIONS})
    print("Runs with a note:", {kind: total[kind] for kind in ("followed", "adapted", "left", "ignored")})


if __name__ == "__main__":
    main()
