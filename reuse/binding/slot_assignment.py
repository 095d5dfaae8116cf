"""Assigns the task's values to slots. An ambiguous slot stays unbound, because a wrong value is worse than none."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from memory.procedure import Action, Slot, ValueContext
from reuse.binding.candidate_spans import CandidateSpan
from reuse.binding.slot_scoring import BindingOption, SlotScorer
from trajectories.analysis.language.clauses import ParsedText

_MIN_BINDING_SCORE = 2.0
_AMBIGUITY_MARGIN = 0.5
_MAX_LISTED_ALTERNATIVES = 4
_UNIQUE_VALUE_BONUS = 0.6
_SAME_ORDER_BONUS = 1.0
_PRONOUNS = frozenset({"him", "his", "her", "them", "their", "it", "its"})

TextRange = tuple[int, int]


class SlotAssignment(NamedTuple):
    # By slot name: one value, or several if the task lists them.
    values: dict[str, list[Any]]
    # By slot name: the candidate values of a slot that ambiguity left unbound.
    ambiguous_values: dict[str, list[str]]


class SlotBinder:
    def __init__(self, request: ParsedText) -> None:
        self.scorer = SlotScorer(request)

    def bind_slots(
        self,
        slots: Sequence[Slot],
        steps: Sequence[Action],
        contexts: dict[str, list[ValueContext]],
        text_range: TextRange | None,
        known_stems: Collection[str] = (),
        ignored_ranges: Sequence[TextRange] = (),
    ) -> SlotAssignment:
        """`known_stems` are the stems of names in the source task that are not values, such as the site's name."""
        options_by_slot = [
            [
                option
                for option in self.scorer.score_options(slot, contexts.get(slot.name, []), known_stems)
                if not any(start <= option.span.start < end for start, end in ignored_ranges)
            ]
            for slot in slots
        ]
        options = [option for slot_options in options_by_slot for option in _filter_by_range(slot_options, text_range)]
        options = sorted(_add_elimination_bonus(options, steps, contexts), key=lambda option: -option.score)
        assigned: list[BindingOption] = []
        assignment = SlotAssignment({}, {})
        for option in options:
            name = option.slot.name
            if option.score < _MIN_BINDING_SCORE or name in assignment.values or name in assignment.ambiguous_values:
                continue
            available = [
                other for other in options if not any(_are_conflicting(other, earlier) for earlier in assigned)
            ]
            if option not in available:
                continue
            near_ties = [other for other in available if other.score > option.score - _AMBIGUITY_MARGIN]
            if alternatives := [
                other for other in near_ties if other.slot is option.slot and _are_distinct_values(other, option)
            ]:
                items = list(dict.fromkeys(item for tied in [option, *alternatives] for item in tied.items))
                # A partial list would exclude the value that the task means.
                assignment.ambiguous_values[name] = items if len(items) <= _MAX_LISTED_ALTERNATIVES else []
            elif any(
                other.slot.name not in (name, *assignment.values) and _are_conflicting(other, option)
                for other in near_ties
            ):
                assignment.ambiguous_values[name] = []
            else:
                assigned.append(option)
                assignment.values[name] = [_convert_to_slot_type(item, option.slot) for item in option.items]
        if text_range and text_range[0]:
            self._bind_antecedent(assignment, options_by_slot, text_range)
        return assignment

    def _bind_antecedent(
        self, assignment: SlotAssignment, options_by_slot: list[list[BindingOption]], text_range: TextRange
    ) -> None:
        """Resolve a pronoun in `text_range`, if exactly one unbound slot and one earlier value fit each other."""
        words = self.scorer.request.words
        if not any(word.text in _PRONOUNS and text_range[0] <= word.start < text_range[1] for word in words):
            return
        antecedents = {
            (option.slot.name, option.items): option
            for options in options_by_slot
            for option in options
            if option.span.end <= text_range[0]
            and option.score >= _MIN_BINDING_SCORE
            and option.slot.origin.kind == "task"
            and option.slot.name not in assignment.values
            and option.slot.name not in assignment.ambiguous_values
        }
        if len(antecedents) == 1:
            [option] = antecedents.values()
            assignment.values[option.slot.name] = [_convert_to_slot_type(item, option.slot) for item in option.items]


def _filter_by_range(options: list[BindingOption], text_range: TextRange | None) -> list[BindingOption]:
    """Return the `options` inside `text_range` or, if none scores high enough, a unique value from outside it."""
    if text_range is None:  # the user's identity may be anywhere in the task, but not inside a record
        return [option for option in options if not option.span.in_record]
    inside = [option for option in options if text_range[0] <= option.span.start < text_range[1]]
    if any(option.score >= _MIN_BINDING_SCORE - _UNIQUE_VALUE_BONUS for option in inside):
        return inside
    outside = [option for option in options if option.score >= _MIN_BINDING_SCORE and not option.span.in_record]
    return outside if len({option.items for option in outside}) == 1 else inside


def _add_elimination_bonus(
    options: list[BindingOption], steps: Sequence[Action], contexts: dict[str, list[ValueContext]]
) -> list[BindingOption]:
    """Add a bonus for the only value of a kind, or for matching order if similar slots and values pair up."""
    tools = {name: step.tool for step in steps for name in step.slots}
    by_kind: dict[str, list[BindingOption]] = defaultdict(list)
    for option in options:
        if (
            option.score >= _MIN_BINDING_SCORE - _UNIQUE_VALUE_BONUS
            and contexts.get(option.slot.name)
            and option.slot.description != "choice"
        ):
            by_kind[option.span.kind].append(option)
    bonus: dict[tuple[str, int], float] = {}
    for kind, group in by_kind.items():
        single = [option for option in group if len(option.items) == 1]
        slots = sorted(
            {entry.slot.name: entry.slot for entry in single}.values(), key=lambda slot: contexts[slot.name][0].start
        )
        starts = sorted({option.span.start for option in single})
        are_similar = kind == "date" or len({(slot.description, tools.get(slot.name)) for slot in slots}) == 1
        if len(slots) == len(starts) and are_similar and kind != "phrase":
            amount = _SAME_ORDER_BONUS if len(slots) > 1 else _UNIQUE_VALUE_BONUS
            bonus |= {(slot.name, start): amount for slot, start in zip(slots, starts, strict=True)}
    return [entry._replace(score=entry.score + bonus.get((entry.slot.name, entry.span.start), 0)) for entry in options]


def _spans_overlap(first: CandidateSpan, second: CandidateSpan) -> bool:
    return first.start < second.end and second.start < first.end


def _are_distinct_values(first: BindingOption, second: BindingOption) -> bool:
    return first.items != second.items and not _spans_overlap(first.span, second.span)


def _are_conflicting(first: BindingOption, second: BindingOption) -> bool:
    """Whether the options claim the same text. Record fields, parts of a name and a link's label may share a span."""
    shares_span = first.span[:2] == second.span[:2] and first.items != second.items
    is_label_pair = (first.slot.description == "choice") != (second.slot.description == "choice")
    return _spans_overlap(first.span, second.span) and not shares_span and not is_label_pair


def _convert_to_slot_type(text: str, slot: Slot) -> Any:
    digits = text.strip("$€£¥#%").replace(",", "")
    if not slot.numeric or not digits.replace(".", "", 1).isdecimal() or len(digits) > 15:
        return text
    # 24.50 stays a string, so that the note preserves the task's formatting.
    return int(digits) if digits.isdecimal() else float(digits) if str(float(digits)) == digits else digits
