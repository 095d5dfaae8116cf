"""A compact summary of a run's writes and answer, for comparing runs of one task. Values are stored as checksums."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from trajectories.analysis.identifiers import find_task_keys
from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.verification.run_classification import ClassifiedRun
from trajectories.verification.termination import has_failed

_NUMBER = re.compile(r"(?<![\w.])\d[\d,]{0,20}(?:\.\d{1,10})?")
_LIST_NUMBER = re.compile(r"^ *\d+[.)] ", re.MULTILINE)
_MAX_ITEMS = 40
_MIN_PROSE_WORDS = 5


class WriteSignature(Struct, array_like=True):
    step: int
    tool: str
    # Checksums by parameter. Prose arguments are omitted, since correct runs phrase them differently.
    args: dict[str, int]


class RunSignature(Struct, omit_defaults=True):
    effects: list[WriteSignature] = []
    # The step number of each tool's first read.
    reads: dict[str, int] = {}
    # Checksums of the numbers in a read-only run's answer.
    answer: list[int] = []
    # The step number of the final message, or else of the last step.
    end: int = 0
    # Whether the run has file, shell or UI calls. Many such sequences are correct, so its reads are not compared.
    free_form: bool = False


class Divergence(Struct, frozen=True):
    """One difference between two runs. `step` is a step number of the first run."""

    kind: Literal["value", "extra", "missing", "answer", "unread"]
    step: int
    tool: str = ""
    parameter: str = ""

    @property
    def comparison_key(self) -> tuple[str, str, str]:
        return self.kind, self.tool, self.parameter

    def __str__(self) -> str:
        return {
            "value": f"step {self.step} passes another {self.parameter} to {self.tool}",
            "extra": f"step {self.step} makes an extra call to {self.tool}",
            "missing": f"it ends at step {self.step} with a call to {self.tool} missing",
            "answer": f"step {self.step} gives another answer",
            "unread": f"it reaches step {self.step} without calling {self.tool}",
        }[self.kind]


def compute_task_digest(classified: ClassifiedRun) -> str:
    """Conversations with the same first turn are the same task only if later user turns name the same records."""
    task_keys = {value for _, text in classified.user_turns[1:] for value in find_task_keys(text[:4000].lower())}
    parts = [classified.run.task.casefold().split(), classified.run.subject, sorted(task_keys)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def build_signature(classified: ClassifiedRun) -> RunSignature:
    agent_calls = [call for call in classified.calls if not call.raw.by_user and not has_failed(call)]
    writes = [call for call in agent_calls if call.kind == "write" and not call.commands][:_MAX_ITEMS]
    reads = [call for call in agent_calls if call.kind == "read"][: 10 * _MAX_ITEMS]
    final_step, final_message = classified.final_message
    answer_numbers: set[str] = set()
    if not classified.filter_calls("write", "file", "shell") and len(classified.user_turns) < 2:
        answer_numbers = _extract_numbers(final_message) - _extract_numbers(classified.run.task)
    return RunSignature(
        effects=[
            WriteSignature(write.step, write.tool_name, _compute_argument_checksums(write.raw.args)) for write in writes
        ],
        reads={read.tool_name: read.step for read in reversed(reads)},
        answer=sorted(map(_compute_checksum, answer_numbers))[:_MAX_ITEMS],
        end=final_step or len(classified.run.steps),
        free_form=bool(classified.filter_calls("file", "shell", "ui")),
    )


def _extract_numbers(text: str) -> set[str]:
    return {str(float(number.replace(",", ""))) for number in _NUMBER.findall(_LIST_NUMBER.sub("", text[:8000]))}


def _compute_checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _compute_argument_checksums(args: dict[str, Any]) -> dict[str, int]:
    texts_by_name = {
        name[:80]: sorted(text.casefold() for text in iter_leaf_strings(value)) for name, value in args.items()
    }
    non_prose = [
        (name, texts)
        for name, texts in texts_by_name.items()
        if all(text.count(" ") < _MIN_PROSE_WORDS - 1 for text in texts)
    ]
    return {name: _compute_checksum("\n".join(texts)) for name, texts in non_prose[:_MAX_ITEMS]}


def _find_differing_parameters(first: WriteSignature, second: WriteSignature) -> list[str]:
    return [name for name, value in first.args.items() if second.args.get(name, value) != value]


def iter_divergences(signature: RunSignature, other: RunSignature) -> Iterator[Divergence]:
    """Yields the differences between the writes and answers of `signature` and `other`. Write order is ignored."""
    unmatched, other_unmatched = [], list(other.effects)
    for write in signature.effects:
        candidates = (candidate for candidate in other_unmatched if candidate.tool == write.tool)
        if equal := next((item for item in candidates if not _find_differing_parameters(write, item)), None):
            other_unmatched.remove(equal)
        else:
            unmatched.append(write)
    for write in unmatched:
        if same_tool := [candidate for candidate in other_unmatched if candidate.tool == write.tool]:
            nearest = min(same_tool, key=lambda candidate: len(_find_differing_parameters(write, candidate)))
            other_unmatched.remove(nearest)
            yield Divergence("value", write.step, write.tool, _find_differing_parameters(write, nearest)[0])
        else:
            yield Divergence("extra", write.step, write.tool)
    yield from (Divergence("missing", signature.end, write.tool) for write in other_unmatched)
    answer, other_answer = set(signature.answer), set(other.answer)
    if not (answer <= other_answer or other_answer <= answer):
        yield Divergence("answer", signature.end)


def _list_divergences_with_reads(signature: RunSignature, other: RunSignature) -> list[Divergence]:
    divergences = list(iter_divergences(signature, other))
    step = divergences[0].step if divergences else signature.end
    unread_tools = [] if signature.free_form or other.free_form else sorted(other.reads.keys() - signature.reads.keys())
    return divergences + [Divergence("unread", step, tool) for tool in unread_tools]


def find_failure_causes(failure: RunSignature, successes: Sequence[RunSignature]) -> list[Divergence]:
    """Returns the divergences that `failure` has from all `successes`, the most likely cause first."""
    if not successes:
        return []
    per_success = [_list_divergences_with_reads(failure, success) for success in successes]
    key_sets = [{divergence.comparison_key for divergence in divergences} for divergences in per_success]
    shared_keys = set.intersection(*key_sets)
    return [divergence for divergence in per_success[0] if divergence.comparison_key in shared_keys]
