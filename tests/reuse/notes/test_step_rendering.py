"""A step's operation, trigger and consent flag reach the note, the `tools` veto and the token budget."""

import json

import pytest
from msgspec.structs import replace

from memory.consolidation.merge import RunProcedure
from memory.embeddings.model_loader import get_encoder
from memory.embeddings.representation import build_indexed_request
from memory.procedure import Action, Evidence, Origin, Procedure, Slot, StepAssertion, ValueContext
from reuse.binding.slot_assignment import SlotBinder
from reuse.evaluation.in_memory_bank import IndexedProcedure, InMemoryBank
from reuse.notes.call_formatting import format_call
from reuse.notes.plan import NotePlan
from reuse.notes.run_state import skip_completed_steps
from reuse.notes.token_budget import build_note_within_budget, estimate_tokens
from reuse.query_parsing import parse_query
from reuse.schemas import Query
from tests.support.runs.run_builders import build_call, build_run
from trajectories.analysis.language.clauses import parse_text

TASK = "Freeze the card."


def build_step(operation, **fields):
    args = {"name": operation} | fields.pop("args", {})
    return Action(id=operation, tool="invoke", operation=operation, args=args, evidence=[Evidence("old", 1)], **fields)


def build_note(*steps, max_tokens=1_000, **fields):
    return build_note_within_budget(NotePlan(titles=["Freeze"], steps=list(steps), **fields), TASK, "", max_tokens)


FREEZE = build_step("freeze_card", role="effect", request_text=TASK)


@pytest.mark.parametrize(
    ("fields", "prefix"),
    [
        ({"trigger": "the card is locked"}, "Only if the card is locked: "),
        ({"trigger": "the card is locked", "needs_consent": True}, "Only if the card is locked, and ask first: "),
        ({"needs_consent": True}, "Ask first, and only if the user agrees: "),
    ],
)
def test_trigger_and_consent_make_a_step_conditional(fields, prefix):
    first, second = build_note(build_step("reset_card", **fields), FREEZE).workflow
    assert (first.text, first.conditional) == (f'{prefix}invoke(name="reset_card")', True)
    assert (second.operation, second.conditional) == ("freeze_card", False)


def test_binding_names_the_operation_of_its_source_step():
    slots = {"card": Slot(name="card", origin=Origin("step", "get_card", "id"))}
    note = build_note(build_step("get_card"), replace(FREEZE, args={"card": "{{card}}"}), slots=slots)
    assert note.binding_instructions == ["card: step 1 (get_card) → id"]
    assert (note.bindings[0].origin.tool, note.bindings[0].origin.operation) == ("invoke", "get_card")


def test_json_string_is_single_quoted_unless_it_needs_escapes():
    assert format_call("invoke", {"arguments": '{"id": "{{id}}"}'}) == """invoke(arguments='{"id": "{{id}}"}')"""
    arguments = json.dumps({"name": "O'Neil"})
    assert format_call("invoke", {"arguments": arguments}) == f"invoke(arguments={json.dumps(arguments)})"


def test_call_completes_only_the_step_with_its_operation():
    lookup = build_step("get_card", args={"arguments": '{"id": "{{id}}"}'})
    plan = NotePlan(
        steps=[build_step("get_card_limits"), lookup, FREEZE],
        slots={"id": Slot(name="id", origin=Origin("task"))},
        values={"id": "C-1044"},
    )
    skip_completed_steps(plan, [build_call("invoke", "ok", name="get_card", arguments='{"id": "C-1044"}')])
    assert [step.operation for step in plan.steps] == ["get_card_limits", "freeze_card"]


@pytest.mark.parametrize(("enum", "reason"), [(["freeze_card"], "matched"), (["get_card"], "tools")])
def test_operation_missing_from_the_tool_schema_is_vetoed(enum, reason):
    procedure = Procedure(request_text=TASK, title="Freeze card", steps=[FREEZE])
    indexed_request = build_indexed_request(get_encoder(), procedure, "old")
    indexed = IndexedProcedure(
        "memory", build_run("old", TASK), RunProcedure("old", procedure, [], []), indexed_request
    )
    schema = {"name": "invoke", "parameters": {"properties": {"name": {"enum": enum}}}}
    query = parse_query(Query(task=TASK, tools=[schema]))
    assert InMemoryBank(get_encoder(), [indexed]).recall_note(query).reason == reason


def test_budget_drops_verification_before_the_prerequisites_of_a_write():
    steps = [build_step("get_offers"), build_step("log_in"), replace(FREEZE, dependencies=["log_in"])]
    max_tokens = estimate_tokens(build_note(*steps[1:], shortened=True).text)
    verification = [StepAssertion(step=FREEZE.id, path="status", value="frozen")]
    note = build_note(*steps, max_tokens=max_tokens, verification=verification)
    assert [step.operation for step in note.workflow] == ["log_in", "freeze_card"]


def test_run_behind_several_memories_is_counted_once(recall_note):
    run = build_run(
        "old",
        "Cancel the order O-1177. Then delete the coupon K-2288.",
        build_call("cancel_order", "ok", order_id="O-1177"),
        build_call("delete_coupon", "ok", coupon_id="K-2288"),
    )
    note = recall_note("Delete the coupon K-3300. Cancel the order O-2055. Also cancel the order O-2066.", run)
    assert note.run_count == 1


def test_budget_abbreviates_dispatched_calls_before_it_omits_anything():
    args = {"arguments": '{"card_id": "{{card_id}}", "account_id": "{{account_id}}", "months": {{months}}}'}
    steps = [build_step(name, args=args) for name in ("get_card", "get_limits", "get_payments")]
    slots = {name: Slot(name=name, origin=Origin("user")) for name in ("card_id", "account_id", "months")}
    full_note = build_note(*steps, slots=slots, values={"months": 3})
    note = build_note(*steps, slots=slots, values={"months": 3}, max_tokens=estimate_tokens(full_note.text) - 1)
    assert [step.text for step in note.workflow] == [
        full_note.workflow[0].text,
        "get_limits({{card_id}}, {{account_id}}, months=3), wrapped as in step 1",
        "get_payments({{card_id}}, {{account_id}}, months=3), wrapped as in step 1",
    ]
    assert [step.args for step in note.workflow] == [step.args for step in full_note.workflow]


def test_name_in_the_opening_does_not_bind_a_slot_that_a_later_turn_filled():
    context = ValueContext("Ana Voss", "name", before=("my", "name", "is"))
    slot = Slot(name="customer", origin=Origin("user"), value_context=context, source_values=["Ana Voss"])

    def bind_customer(task):
        return SlotBinder(parse_text(task)).bind_slots([slot], [], {"customer": [context]}, (0, len(task))).values

    assert bind_customer("Please close my Gold Travel Card.") == {}
    assert bind_customer("Close my card, my name is Ben Lund.") == {"customer": ["Ben Lund"]}
