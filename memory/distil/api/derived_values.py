"""Explains a value that the agent did not copy: a sum with a result's field, a date offset, or a later lookup."""

import re
from datetime import date
from decimal import Decimal

from memory.distil.api.slicing import CallDataFlow
from memory.distil.procedure_builder import ProcedureBuilder
from memory.distil.result_fields import names_field
from memory.procedure import Origin, Slot
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.words import get_content_stems, normalize_text, split_identifier

_AMOUNT = re.compile(r"[$€£]?(\d[\d,]{0,14}(?:\.\d{1,4})?)")
_DATE = re.compile(r"(?P<year>\d{4})-(\d\d)-(\d\d)|(\d\d)/(\d\d)/(?P<last_year>\d{4})")
_MAX_OPERANDS = 20
_MAX_CLOCK_RESULT_LENGTH = 100


def explain_value(flow: CallDataFlow, builder: ProcedureBuilder, step_number: int, slot: Slot) -> None:
    """Replace the origin of `slot`, which is first used at `step_number`, if the run shows a better one."""
    text = "".join(slot.source_values[:1])
    if slot.value_context or slot.is_list:
        return
    origin = None
    if slot.numeric and (slot.origin.kind == "computed" or _is_unrelated_field(slot)):
        origin = _explain_sum(flow, builder, step_number, slot)
    elif _DATE.fullmatch(text) and slot.origin.kind in ("computed", "agent"):
        origin = _explain_date(flow, builder, step_number, text)
    elif slot.origin == Origin("agent") and slot.description == "host":
        slot.origin = Origin("agent", hint="the API's host, from your own instructions")
    elif slot.origin == Origin("agent") and is_identifier(text):
        origin = _find_later_lookup(flow, builder, step_number, text)
    if origin:
        slot.origin, slot.withheld_path, slot.candidate = origin, "", None


def _is_unrelated_field(slot: Slot) -> bool:
    return slot.origin.kind == "step" and not _share_stem(slot.name, slot.withheld_path or slot.origin.path)


def _share_stem(first_name: str, second_name: str) -> bool:
    return bool(get_content_stems(split_identifier(first_name)) & get_content_stems(split_identifier(second_name)))


def _parse_amount(text: str) -> Decimal | None:
    return Decimal(match[1].replace(",", "")) if (match := _AMOUNT.fullmatch(text)) else None


def _explain_sum(flow: CallDataFlow, builder: ProcedureBuilder, step_number: int, slot: Slot) -> Origin | None:
    """Find a field named like `slot` that gives its value when an earlier argument is added or subtracted."""
    value = _parse_amount(slot.source_values[0])
    earlier_slots = [other for other in builder.slots.values() if other.numeric and other is not slot][:_MAX_OPERANDS]
    operands = {amount: other.name for other in earlier_slots if (amount := _parse_amount(other.source_values[0]))}
    for number, action in builder.actions.items() if value and operands else ():
        source = flow.tracer.results.get(number) if number < step_number and action.role == "read" else None
        flow.tracer.budget.spend(operations=len(source.fields) if source else 0)
        for field in source.fields if source else ():
            amount = _parse_amount(field.text)
            if not amount or not value or abs(value - amount) not in operands or not _share_stem(slot.name, field.key):
                continue
            if names_field(path := builder.provenance.mask_path(field.path)):
                hint = f"{'plus' if value > amount else 'minus'} {operands[abs(value - amount)]}"
                return Origin("step", action.id, path, hint)
    return None


def _parse_date(text: str) -> date | None:
    if not (match := _DATE.search(text)):
        return None
    month, day = (int(group) for group in match.group(2, 3, 4, 5) if group)
    try:
        return date(int(match["year"] or match["last_year"]), month, day)
    except ValueError:
        return None


def _explain_date(flow: CallDataFlow, builder: ProcedureBuilder, step_number: int, text: str) -> Origin | None:
    """Find a read without arguments that returned the same day of the year, as a clock does."""
    value = _parse_date(text)
    for number, action in builder.actions.items():
        call = flow.named_calls[number]
        is_clock = number < step_number and not call.args and len(call.result or "") < _MAX_CLOCK_RESULT_LENGTH
        today = _parse_date(call.result or "") if is_clock else None
        if value and today and (today.month, today.day) == (value.month, value.day) and today < value:
            years = value.year - today.year
            return Origin("step", action.id, hint=f"plus {years} year{'s' * (years > 1)}")
    return None


def _find_later_lookup(flow: CallDataFlow, builder: ProcedureBuilder, step_number: int, text: str) -> Origin | None:
    for number in flow.get_steps_of_kind("read"):
        source, tool = flow.tracer.results.get(number), flow.calls[number].tool
        # The name of a route or a SQL operation has a space, and may hold run data.
        is_lookup = number > step_number and " " not in tool and text not in flow.get_scalars(number)
        if is_lookup and source and source.find_fields([normalize_text(text)]):
            builder.vocabulary.append(tool)
            return Origin("agent", hint=f"look it up first with {tool}")
    return None
