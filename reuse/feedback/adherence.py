"""Compares a run with its note's steps, and computes the run's cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.distil.browser.page_trees import PageTree, is_page
from memory.distil.output_masking import MASK
from reuse.feedback.step_matching import matches_call
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import Note, NoteStep
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.language.words import normalize_text
from trajectories.run import Call, Run, Step


class ExecutedCall(NamedTuple):
    """A call of a run, with the label of the page control that it acted on."""

    call: Call
    label: str
    succeeded: bool


def iter_executed_calls(steps: Sequence[Step], observation: str) -> Iterator[ExecutedCall]:
    page = PageTree(observation) if is_page(observation) else None
    for call in steps:
        if isinstance(call, Call):
            elements = (page.find_element(str(value)) for value in call.args.values()) if page else ()
            label = next((element.label for element in elements if element), "")
            next_page = PageTree(call.result) if call.result and is_page(call.result) else page
            # A call with an error counts as successful if the page state changed.
            page_changed = bool(page and next_page and next_page.state_hash != page.state_hash)
            yield ExecutedCall(call, label, not call.error or page_changed)
            page = next_page


def is_required(step: NoteStep) -> bool:
    """Whether every run that follows the note must make the call of `step`."""
    return bool(step.tool and not step.conditional and classify_call(Call(step.tool, step.args)) != "answer")


def matches_step(step: NoteStep, executed: ExecutedCall) -> bool:
    if not matches_call(step, executed.call):
        return False
    return normalize_text(step.control_label.strip(f"{MASK} ")) in normalize_text(executed.label)


def classify_adherence(note: Note, run: Run) -> tuple[str, int | None]:
    """Return an `Adherence` value and the number of the first required step that `run` missed."""
    executed_calls = list(iter_executed_calls(run.steps, run.observation))
    required = {number: step for number, step in enumerate(note.workflow, 1) if is_required(step)}
    required = dict(sorted((required | _find_required_branch(note, executed_calls)).items()))
    unused = [executed for executed in executed_calls if executed.succeeded]
    missed = []
    for number, step in required.items():
        index = next((index for index, executed in enumerate(unused) if matches_step(step, executed)), None)
        if index is None:
            missed.append(number)
        else:
            del unused[index]
    if not missed:
        return "followed", None
    essential = [number for number, step in required.items() if step.changes] or [max(required)]
    if set(essential).isdisjoint(missed):
        return "adapted", missed[0]
    has_attempt = any(matches_step(step, executed) for step in required.values() for executed in executed_calls)
    return "left" if has_attempt else "ignored", missed[0]


def _find_required_branch(note: Note, executed_calls: list[ExecutedCall]) -> dict[int, NoteStep]:
    """If all writes are conditional, a run may make none. If it makes any write, one of the note's is required."""
    write_steps = {number: step for number, step in enumerate(note.workflow, 1) if step.changes}
    if not write_steps or any(map(is_required, write_steps.values())):
        return {}
    attempted = [
        number
        for number, step in write_steps.items()
        if any(matches_step(step, executed) for executed in executed_calls)
    ]
    has_write = any(classify_call(executed.call) == "effect" for executed in executed_calls)
    if not attempted and not has_write:
        return {}
    number = attempted[0] if attempted else min(write_steps)
    return {number: write_steps[number]}


def compute_run_cost(run: Run) -> tuple[int, int]:
    """Return the call count of `run` and the estimated token count of its transcript."""
    texts = (
        f"{step.tool}{step.args}{step.result or ''}" if isinstance(step, Call) else step.text for step in run.steps
    )
    return sum(1 for _ in run.iter_calls()), sum(map(estimate_tokens, texts))
