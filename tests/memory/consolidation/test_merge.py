from itertools import permutations

import pytest

from memory.consolidation.merge import RunProcedure, compute_signature, merge_procedures
from memory.distil import distil_run
from memory.procedure import Action, Origin, Procedure, Slot
from trajectories.run import Call, Run


def build_step(tool, role="effect", **args):
    return Action(id=tool, tool=tool, role=role, args=args, request_text="Raise my limit" if role == "effect" else "")


def build_slot(name, origin_step=""):
    return Slot(name=name, description=name, origin=Origin("step", origin_step) if origin_step else Origin("task"))


def build_procedure(*steps, slots=(), request_text="Raise my limit"):
    return Procedure(request_text=request_text, steps=list(steps), slots=list(slots), dialogue=True)


def merge_runs(*procedures):
    runs = [RunProcedure(str(index), procedure, [], [str(index)]) for index, procedure in enumerate(procedures)]
    return merge_procedures(runs).procedure


@pytest.mark.parametrize("verdicts", [("approve_increase_41", "deny_increase_42"), ("accept_claim", "reject_claim")])
def test_opposite_verdicts_merge_and_neither_is_unconditional(verdicts):
    procedures = [build_procedure(build_step("submit_request"), build_step(verdict)) for verdict in verdicts]
    assert len(set(map(compute_signature, procedures))) == 1
    for ordered in permutations(procedures):
        triggers = {step.tool: step.trigger for step in merge_runs(*ordered).steps}
        assert not triggers.pop("submit_request")
        assert "passes" in triggers[verdicts[0]] and "fails" in triggers[verdicts[1]]


def test_verdict_of_a_single_run_is_conditional_unless_requested():
    step = build_step("approve_expense")
    assert merge_runs(build_procedure(step, request_text="Review this expense")).steps[0].trigger
    assert not merge_runs(build_procedure(step, request_text="Approve this expense")).steps[0].trigger


def test_lookup_that_some_runs_took_is_inserted_before_its_consumer():
    write = build_step("raise_limit", card="{{card}}")
    direct = build_procedure(write, slots=[build_slot("card")])
    fetched = build_procedure(build_step("list_cards", "read"), write, slots=[build_slot("card", "list_cards")])
    assert compute_signature(direct) == compute_signature(fetched)
    assert [(step.tool, step.trigger) for step in merge_runs(direct, direct, fetched).steps] == [
        ("list_cards", "you do not have the card yet"),
        ("raise_limit", ""),
    ]


def test_slots_are_aligned_by_location_and_not_by_name():
    first = build_procedure(build_step("raise_limit", id="{{id}}"), slots=[build_slot("id")])
    second = build_procedure(
        build_step("get_owner", "read", id="{{id}}"),
        build_step("raise_limit", id="{{id_2}}"),
        slots=[build_slot("id"), build_slot("id_2")],
    )
    lookup, write = merge_runs(first, second).steps
    assert (lookup.args, write.args) == ({"id": "{{id_2}}"}, {"id": "{{id}}"})


def test_distilled_runs_with_opposite_verdicts_share_a_memory():
    def distil_review(claim_id, verdict):
        steps = [Call("get_claim", {"claim_id": claim_id}, '{"total": 310, "status": "open"}'), verdict]
        return distil_run(Run(format="test", task=f"Review claim {claim_id}", steps=steps)).procedures[0]

    approval = distil_review("CL-10021", Call("approve_claim", {"claim_id": "CL-10021"}, "ok"))
    denial = distil_review("CL-20032", Call("deny_claim", {"claim_id": "CL-20032", "reason": "No receipt"}, "ok"))
    assert compute_signature(approval) == compute_signature(denial)
    effects = merge_runs(approval, denial).effects
    assert len(effects) == 2 and all(step.trigger and step.args["claim_id"] == "{{claim_id}}" for step in effects)
