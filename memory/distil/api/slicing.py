"""Computes the backward slice of a run: the calls that its side effects or its answer depend on."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.code.embedded_code import extract_embedded_values
from memory.distil.limits import enforce_limit, enforce_step_limit
from memory.distil.origins import ValueTrace, ValueTracer
from memory.distil.procedure_builder import MAX_SLOTS, extract_scalars
from memory.procedure import StepRole
from trajectories.analysis.language.dates import detect_date_format
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)

# A loop is represented by its first and last `_SAMPLE_SIZE` iterations, which bounds the cost of a long run.
_SAMPLE_SIZE = 12
_MAX_SAMPLED_CALLS = 1_000
_CHECK_WORDS = make_word_set("check verify validate can is has")


class CallDataFlow:
    """The successful calls of a run and the origins of their arguments. `calls` omits the middle of long loops."""

    def __init__(self, unwrapped: UnwrappedRun, tracer: ValueTracer) -> None:
        self.unwrapped, self.run, self.tracer = unwrapped, unwrapped.run, tracer
        self.is_dialogue = any(source.kind == "user" for source in tracer.sources)
        self.call_kinds = unwrapped.call_kinds
        # All calls, each with its operation's name as its tool.
        self.named_calls = {number: unwrapped.get_named_call(number, call) for number, call in self.run.iter_calls()}
        self._all_calls = {
            step_number: call
            for step_number, call in self.named_calls.items()
            if not call.error and self.call_kinds[step_number] in ("read", "effect")
            if unwrapped.operations[step_number].kind != "setup"
        }
        self._traces: dict[int, dict[str, ValueTrace]] = {}
        self._patterns: dict[int, tuple[object, ...]] = {}
        self._scalars: dict[int, frozenset[str]] = {}
        self._result_stems: dict[int, frozenset[str]] = {}
        self.calls = {step_number: self._all_calls[step_number] for step_number in sorted(self._sample_steps())}

    def _sample_steps(self) -> set[int]:
        """Return a sample of each write pattern and each read tool, and the calls that the sample depends on."""
        writes, reads = defaultdict(list), defaultdict(list)
        for step_number, call in self._all_calls.items():
            if self.call_kinds[step_number] == "effect":
                writes[self.get_call_pattern(step_number)].append(step_number)
                enforce_step_limit(len(writes))
            else:
                reads[call.tool].append(step_number)
        write_steps = {step_number for group in writes.values() for step_number in _sample_loop(group)}
        sampled = write_steps | self._find_adjacent_reads(write_steps)
        sampled.update(step_number for group in reads.values() for step_number in _sample_loop(group))
        pending_steps = list(sampled)
        while pending_steps:
            enforce_limit(len(sampled), _MAX_SAMPLED_CALLS, "calls besides the repetitions of its loops")
            step_number = pending_steps.pop()
            for trace in self.trace_arguments(step_number).values():
                source = trace.step_number
                # A chain of calls of one tool, such as pagination by cursor, is a loop.
                is_lookup = (
                    source in self._all_calls and self._all_calls[source].tool != self._all_calls[step_number].tool
                )
                if is_lookup and source not in sampled:
                    sampled.add(source)
                    pending_steps.append(source)
        return sampled

    def _find_adjacent_reads(self, write_steps: set[int]) -> set[int]:
        """Return the read after each of `write_steps`, and each tool's last earlier read with one of its values."""
        adjacent = {
            second
            for first, second in pairwise(self._all_calls)
            if first in write_steps and self.call_kinds[second] == "read"
        }
        reads_by_value: dict[str, dict[str, int]] = defaultdict(dict)
        for step_number, call in self._all_calls.items():
            if step_number in write_steps:
                adjacent.update(*(reads_by_value[text].values() for text in self.get_scalars(step_number)))
            elif self.call_kinds[step_number] == "read":
                for text in self.get_scalars(step_number):
                    reads_by_value[text][call.tool] = step_number
        return adjacent

    def get_scalars(self, step_number: int) -> frozenset[str]:
        if step_number not in self._scalars:
            self._scalars[step_number] = frozenset(extract_scalars(self._all_calls[step_number].args, limit=None))
        return self._scalars[step_number]

    def get_steps_of_kind(self, kind: str) -> list[int]:
        return [step_number for step_number in self.calls if self.call_kinds[step_number] == kind]

    def trace_arguments(self, step_number: int) -> dict[str, ValueTrace]:
        if step_number not in self._traces:
            enforce_limit(len(self._all_calls[step_number].args), MAX_SLOTS, "arguments in one call")
            self._traces[step_number] = {
                f"{name}.{index}": self.tracer.trace_value(text, step_number, name)
                for name, value in self._all_calls[step_number].args.items()
                for index, text in enumerate(extract_scalars(_keep_first_items(value), MAX_SLOTS))
            }
            if self.unwrapped.operations[step_number].kind in ("route", "sql"):
                embedded_values = extract_embedded_values(self._all_calls[step_number].args)
                self._traces[step_number] |= {
                    f".{index}": self.tracer.trace_value(text, step_number)
                    for index, text in enumerate(embedded_values)
                }
        return self._traces[step_number]

    def get_call_pattern(self, step_number: int) -> tuple[object, ...]:
        """Return the call's tool and argument origins. Calls with equal patterns are iterations of one loop."""
        if step_number not in self._patterns:
            calls = self._all_calls
            origins = [
                (name, calls[trace.step_number].tool, trace.path) if trace.step_number in calls else name
                for name, trace in sorted(self.trace_arguments(step_number).items())
            ]
            tool = self.unwrapped.original_calls[step_number].tool
            self._patterns[step_number] = (tool, calls[step_number].tool, *origins)
        return self._patterns[step_number]

    def find_repeats(self, step_number: int) -> list[int]:
        """Return the step numbers of the calls with the same pattern and different arguments."""
        call = self.calls[step_number]
        others = (
            other_step
            for other_step, other in self.calls.items()
            if other.tool == call.tool and other.args != call.args
        )
        return [
            other_step
            for other_step in others
            if self.get_call_pattern(other_step) == self.get_call_pattern(step_number)
        ]

    @cached_property
    def identifying_steps(self) -> list[int]:
        """In a dialogue, the last lookup that takes only values from the user and returns only an id."""
        return [
            step_number
            for step_number in self.get_steps_of_kind("read")
            if self.is_dialogue
            and self.calls[step_number].args
            and all(trace.kind in ("task", "user") for trace in self.trace_arguments(step_number).values())
            and self._returns_id(step_number)
        ][-1:]

    def _returns_id(self, step_number: int) -> bool:
        result = (self.calls[step_number].result or "").strip()
        id_words = {"id", "identify", "authenticate", "login"} & set(split_identifier(self.calls[step_number].tool))
        return bool(result) and len(result) < 80 and (" " not in result or bool(id_words))

    def compute_slice(
        self, target_steps: Iterable[int], *, include_all_reads: bool = False
    ) -> tuple[dict[int, StepRole], dict[int, list[int]]]:
        """Return the role of each step that `target_steps` need, and the earlier reads that each step consulted."""
        roles: dict[int, StepRole] = dict.fromkeys(self.identifying_steps, "identify")
        consulted_reads: dict[int, list[int]] = {}
        pending_steps = sorted(target_steps)
        while pending_steps:
            step_number = pending_steps.pop()
            if step_number in roles or step_number not in self.calls:
                continue
            roles[step_number] = "effect" if self.call_kinds[step_number] == "effect" else "read"
            source_steps = [
                trace.step_number for trace in self.trace_arguments(step_number).values() if trace.kind == "step"
            ]
            consulted_reads[step_number] = (
                self._find_consulted_reads(step_number) if roles[step_number] == "effect" else []
            )
            if roles[step_number] == "effect":
                consulted_reads[step_number][:0] = self._find_checks(step_number, include_all_reads)
            consulted_reads[step_number] += self._find_date_read(step_number)
            pending_steps += [
                other_step
                for other_step in source_steps
                if self.call_kinds[other_step] == "read" or not self.is_dialogue
            ] + consulted_reads[step_number]
            if roles[step_number] == "effect":
                roles |= {
                    other_step: "verify"
                    for other_step in self._find_verifying_read(step_number)
                    if other_step not in roles
                }
        return dict(sorted(roles.items())), consulted_reads

    def _find_checks(self, effect_step: int, include_all_reads: bool) -> list[int]:
        """Return the reads before `effect_step` whose name says that they test something, or all reads before it."""
        return [
            step_number
            for step_number in self.get_steps_of_kind("read")
            if step_number < effect_step and step_number not in self.identifying_steps
            if include_all_reads
            or (not self.is_dialogue and _CHECK_WORDS.intersection(split_identifier(self.calls[step_number].tool)[:1]))
        ]

    def _find_consulted_reads(self, effect_step: int) -> list[int]:
        """Return the reads that `effect_step` depends on for state or a decision, rather than for an argument."""
        call, traces = self.calls[effect_step], self.trace_arguments(effect_step).values()
        argument_values = self.get_scalars(effect_step)
        reads = [
            read_step
            for read_step in self.get_steps_of_kind("read")
            if read_step < effect_step and read_step not in self.identifying_steps
        ]
        same_record_reads = {
            self.calls[read_step].tool: read_step
            for read_step in reads
            if not argument_values.isdisjoint(self.get_scalars(read_step))
        }
        tool_stems = get_content_stems(split_identifier(call.tool)[1:])
        if not argument_values or call.by_user:
            self.tracer.budget.spend(
                operations=sum(min(len(self.calls[step].result or ""), 2_000) for step in reads) // 5
            )
            overlap_counts = {
                read_step: len(
                    tool_stems
                    & get_content_stems(
                        split_words(f"{self.calls[read_step].tool} {self.calls[read_step].result}"[:2_000])
                    )
                )
                for read_step in reads
            }
            best_read = max(reversed(reads), key=overlap_counts.__getitem__, default=0)
            return [best_read] if overlap_counts.get(best_read) else []
        if self.is_dialogue:
            return list(same_record_reads.values())
        has_computed_value = any(trace.kind == "computed" for trace in traces)
        free_text = " ".join(sorted(text for text in argument_values if " " in text))
        return [
            *same_record_reads.values(),
            *(reads if has_computed_value else self.find_text_sources(reads, free_text)),
        ]

    def _find_date_read(self, step_number: int) -> list[int]:
        """Return the read that returned the current date, if the call passes a date that is not in the task."""
        dates = [
            text
            for text in extract_scalars(self.calls[step_number].args)
            if detect_date_format(text) and text not in self.run.task
        ]
        reads = [
            read_step
            for read_step in self.get_steps_of_kind("read")
            if dates and read_step < step_number and not self.calls[read_step].args
        ]
        fields_by_step = {
            read_step: self.tracer.results[read_step].fields for read_step in reads if read_step in self.tracer.results
        }
        return [
            read_step
            for read_step, fields in fields_by_step.items()
            if len(fields) < 4 and any(detect_date_format(field.text) for field in fields)
        ][-1:]

    def find_text_sources(self, read_steps: list[int], text: str) -> list[int]:
        """Return the `read_steps` whose result has at least two stems of `text` that are not in the task."""
        new_stems = get_content_stems(split_words(text[:4_000])) - self._task_stems
        if len(new_stems) < 2:
            return []
        return [read_step for read_step in read_steps if len(new_stems & self._get_result_stems(read_step)) >= 2]

    @cached_property
    def _task_stems(self) -> frozenset[str]:
        return get_content_stems(word.text for word in self.tracer.task.parse.words)

    def _get_result_stems(self, step_number: int) -> frozenset[str]:
        if step_number not in self._result_stems:
            words = set(split_words((self.calls[step_number].result or "")[:20_000]))
            self._result_stems[step_number] = get_content_stems(words)
        return self._result_stems[step_number]

    def _find_verifying_read(self, effect_step: int) -> list[int]:
        argument_values = [normalize_text(text) for text in extract_scalars(self.calls[effect_step].args)]
        tool_stems = get_content_stems(split_identifier(self.calls[effect_step].tool)[1:])
        for step_number in self.calls:
            if step_number > effect_step:
                if self.call_kinds[step_number] == "effect":
                    break
                read_values = {normalize_text(text) for text in extract_scalars(self.calls[step_number].args)}
                result = normalize_text(self.calls[step_number].result or "")
                mentions_effect = (
                    any(contains_whole_value(result, text) for text in argument_values)
                    if argument_values
                    else tool_stems & get_content_stems(split_words(result[:2_000]))
                )
                if read_values <= set(argument_values) and mentions_effect:
                    return [step_number]
        return []


def _sample_loop(step_numbers: list[int]) -> list[int]:
    return step_numbers[:_SAMPLE_SIZE] + step_numbers[-_SAMPLE_SIZE:]


def _keep_first_items(value: Any) -> Any:
    """Return `value` with each list reduced to its first item, which is the one that a template is traced by."""
    if isinstance(value, dict):
        return {key: _keep_first_items(item) for key, item in value.items()}
    return [*map(_keep_first_items, value[:1])] if isinstance(value, list) else value
