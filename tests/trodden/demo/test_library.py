import pytest

from trodden.demo.agent import ScriptedAgent
from trodden.demo.library import Library
from trodden.demo.scenarios import TASK_TEMPLATES, create_scenario


@pytest.mark.parametrize("kind", TASK_TEMPLATES)
def test_the_verifier_passes_only_after_the_task_is_complete(kind):
    for seed in range(20):
        scenario = create_scenario(kind, seed)
        assert not scenario.verify_state()
        ScriptedAgent(scenario).run()
        assert scenario.verify_state()


def test_the_verifier_fails_an_unrequested_write():
    scenario = create_scenario("renew", 1)
    ScriptedAgent(scenario).run()
    scenario.library.return_loan(next(iter(scenario.library.loans)))
    assert not scenario.verify_state()


def test_undocumented_preconditions_are_reported_as_errors():
    library = Library(0)
    drill = library.search_catalogue("drill")["items"][0]["item_id"]
    member = next(iter(library.members))
    loan = {"member_id": member, "item_id": drill, "days": 3}
    fee = library.charge_fee(member)
    assert "unpaid fee" in library.call_tool("lend_item", loan)["error"]
    library.pay_fee(fee["fee_id"])
    assert "briefing" in library.call_tool("lend_item", loan)["error"]
    library.record_briefing(member, drill)
    assert library.call_tool("lend_item", loan)["status"] == "open"


@pytest.mark.parametrize(
    ("tool", "args", "error"),
    [
        ("charge", {}, "there is no tool named charge"),
        ("renew_loan", {"loan_id": "L-1", "days": "3"}, "renew_loan takes loan_id (string), days (integer)"),
        ("return_loan", {"loan_id": "L-1"}, "L-1 was not found"),
    ],
)
def test_an_invalid_call_returns_an_error(tool, args, error):
    assert Library(0).call_tool(tool, args) == {"error": error}
