"""Orders the hints of a scope by relevance to a task, and removes those that add nothing to the note."""

import json
import math
import re
from typing import NamedTuple

from memory.procedure import Evidence
from reuse.notes.note_pipeline import RecallContext
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.exclusions import find_exclusions
from trajectories.analysis.language.words import get_content_stems, split_identifier

# A command in backticks, or a path.
_CODE_SPAN = re.compile(r"`([^`]+)`|([\w.-]+/[\w./-]*(?<!\.))")
# Among hints that share equally many words with the task, these kinds come first.
_KIND_PRIORITIES = {"check": 0, "chore": 1}
_MAX_UNRELATED_CHORES = 2


class HintRow(NamedTuple):
    text: str
    subject: str
    topics: list[str]
    runs: int
    evidence: str

    @property
    def kind(self) -> str:
        return self.subject.partition(" ")[0]

    @property
    def citations(self) -> list[Evidence]:
        return [Evidence(*citation) for citation in json.loads(self.evidence)]


def rank_hints(rows: list[HintRow], task_topics: frozenset[str], context: RecallContext) -> list[HintRow]:
    # A hint cites only some of its runs, so each run takes the best logit of its memory.
    candidates = context.selection.candidates[::-1]
    logits_by_memory = {candidate.hit.memory: candidate.logit for candidate in candidates}
    logits_by_run = {
        candidate.hit.indexed_request.procedure_features.trajectory: logits_by_memory[candidate.hit.memory]
        for candidate in candidates
    }

    def get_sort_key(hint: HintRow) -> tuple[float, ...]:
        run_ids = [citation.trajectory for citation in hint.citations] if hint.kind == "chore" else []
        nearest_logit = max((logits_by_run.get(run_id, -math.inf) for run_id in run_ids), default=-math.inf)
        priority = _KIND_PRIORITIES.get(hint.kind, len(_KIND_PRIORITIES))
        return -len(task_topics.intersection(hint.topics)), priority, -nearest_logit, -hint.runs

    ranked = sorted(_select_most_complete(rows), key=get_sort_key)
    chores = [hint for hint in ranked if hint.kind == "chore"]
    unrelated_chores = [hint for hint in chores if task_topics.isdisjoint(hint.topics)]
    omitted = _find_unsafe_chores(chores, context) + unrelated_chores[_MAX_UNRELATED_CHORES:]
    return _remove_redundant_hints([hint for hint in ranked if hint not in omitted], context)


def _find_unsafe_chores(chores: list[HintRow], context: RecallContext) -> list[HintRow]:
    """A chore hint lists a whole workflow, so it would contradict a note or name a step that the task excludes."""
    if not chores or context.selection.selected:
        return chores
    excluded_stems = {stem for exclusion in find_exclusions(context.request) for stem in exclusion.stems}
    return [
        hint
        for hint in chores
        if not excluded_stems.isdisjoint(get_content_stems(split_identifier(" ".join(_find_code_spans(hint)))))
    ]


def _remove_redundant_hints(hints: list[HintRow], context: RecallContext) -> list[HintRow]:
    """Remove each hint whose commands and paths all occur in the selected procedures or in an earlier hint."""
    procedures = [context.load_compiled(candidate.hit).procedure for candidate in context.selection.selected]
    arguments = [step.args for procedure in procedures for step in procedure.steps]
    constants = [slot.constant for procedure in procedures for slot in procedure.slots if slot.constant is not None]
    known_text = note_text = "\n".join(map(str, iter_leaves([arguments, constants])))
    remaining = []
    for hint in hints:
        code_spans = _find_code_spans(hint)
        # An error hint also quotes the error, which an earlier hint with its command does not.
        searched_text = note_text if hint.kind == "error" else known_text
        if not code_spans or not all(span in searched_text for span in code_spans):
            remaining.append(hint)
            known_text += f"\n{hint.text}"
    return remaining


def _find_code_spans(hint: HintRow) -> list[str]:
    return [command or path for command, path in _CODE_SPAN.findall(hint.text)]


def _select_most_complete(rows: list[HintRow]) -> list[HintRow]:
    """For each subject, return the least masked version with at least half the run count of the most common one."""
    by_subject: dict[str, list[HintRow]] = {}
    for hint in rows:
        by_subject.setdefault(hint.subject, []).append(hint)
    return [
        min((hint for hint in versions if 2 * hint.runs >= versions[0].runs), key=lambda hint: hint.text.count("…"))
        for versions in by_subject.values()
    ]
