"""Scenarios that depend on undocumented constraints, and an agent that infers them only with some probability.

1. A member who owes a fee cannot borrow, so the fees have to be looked up.
2. A power tool needs a briefing first.
3. A hold lapses if the member owes a fee when it is placed.
4. A loan that someone has reserved is not to be renewed. No tool enforces this.
"""

import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trodden.demo.agent import ScriptedAgent
from trodden.demo.library import JsonRecord
from trodden.demo.scenarios import LibraryScenario, create_scenario

_KINDS = ("lend", "renew", "hold", "lend", "return", "lend", "renew", "hold", "lend")
_GOAL_TOOLS = {
    "lend": ["lend_item"],
    "renew": ["renew_loan"],
    "return": ["return_loan"],
    "hold": ["pay_fee", "place_hold"],
}
# The probabilities that the agent infers a constraint, follows a playbook rule, and mistypes a number.
_INFERENCE_PROBABILITY, _COMPLIANCE_PROBABILITY, _TYPO_PROBABILITY = 0.4, 0.9, 0.05
_ORDER_RULE = re.compile(r"(When a task needs both, c|C)all (\w+) before (\w+|you change anything)\.")
_CONDITION_RULE = re.compile(r'If (\w+) shows (\S+) "(.+)", (?:call (\w+) before|do not call) (\w+)[^.]*\.')
_RECOVERY_RULE = re.compile(r'If (\w+) fails with "(.+)", call (\w+) and try again\.')
_PROHIBITION_RULE = re.compile(r"Never call (\w+)\.")


def create_constrained_scenario(seed: int) -> LibraryScenario:
    scenario = create_scenario(_KINDS[seed % len(_KINDS)], seed)
    library = scenario.library
    member_id = library.find_member(scenario.email)["member_id"]
    if scenario.kind == "hold" or (scenario.kind == "lend" and library.random.random() < 0.5):
        library.charge_fee(member_id)
    if scenario.kind == "hold":
        scenario.task += " Pay what they owe, too."
    for loan in library.loans.values():
        loan["reserved"] = library.random.random() < 0.5
        if scenario.kind == "renew" and loan["reserved"] and loan["item"] == scenario.item:
            fact = ("loan", member_id, loan["item_id"])
            scenario.expected_state += Counter({(*fact, loan["days_left"]): 1})
            scenario.expected_state -= Counter({(*fact, loan["days_left"] + scenario.days): 1})
    return scenario


def generate_stochastic_run(seed: int, attempt: int, rules: Sequence[str] = ()) -> JsonRecord:
    """Return a run in the request format of `POST trajectories`."""
    scenario = create_constrained_scenario(seed)
    messages = StochasticAgent(scenario, f"{seed}/{attempt}", rules).run()
    outcome = {"success": scenario.verify_state(), "verifier": "sample library"}
    return {"id": f"errand-{seed}-{attempt}", "messages": messages, "outcome": outcome, "metadata": {"seed": seed}}


class StochasticAgent(ScriptedAgent):
    """Follows the `rules` that match its patterns, even harmful ones. Deterministic in `random_seed`."""

    def __init__(self, scenario: LibraryScenario, random_seed: str, rules: Sequence[str] = ()) -> None:
        super().__init__(scenario)
        self._random_seed = random_seed
        self._rules = [rule for rule in rules if self._sample_event(rule, _COMPLIANCE_PROBABILITY)]
        self._read_results: dict[str, JsonRecord] = {}
        self._started_tools: set[str] = set()
        goal_tools = _GOAL_TOOLS[scenario.kind]
        infers_order = self._sample_event("order", _INFERENCE_PROBABILITY)
        self._goal_tools = goal_tools if infers_order else goal_tools[::-1]

    def run(self) -> list[JsonRecord]:
        for tool in ("list_loans", "search_catalogue"):
            if self._sample_event(f"needless {tool}", 0.3):
                self._call_read_tool(tool)
        for tool in self._goal_tools:
            self._use_tool(tool)
        return [*self.messages, {"role": "assistant", "content": "That is all I can do here."}]

    def _sample_event(self, event: str, probability: float) -> bool:
        return random.Random(f"{self._random_seed}/{event}").random() < probability

    def _match_rules(self, pattern: re.Pattern[str]) -> list[tuple[str, ...]]:
        return [match.groups() for rule in self._rules if (match := pattern.fullmatch(rule))]

    def _use_tool(self, tool: str) -> None:
        is_available = tool in self.scenario.library.get_tools()
        is_prohibited = (tool,) in self._match_rules(_PROHIBITION_RULE)
        if tool in self._started_tools or not is_available or is_prohibited:
            return
        self._started_tools.add(tool)
        if tool.startswith(("find", "search", "list")):
            self._call_read_tool(tool)
        elif self._apply_rules(tool) and self._apply_inferred_rules(tool):
            for args in self._build_arguments(tool):
                if error := self._call_tool(tool, **args).get("error"):
                    self._recover_from_error(tool, args, error)

    def _apply_rules(self, tool: str) -> bool:
        """Call the prerequisites that the rules name for `tool`. Return False if a rule forbids calling it."""
        for prefix, prerequisite, dependent in self._match_rules(_ORDER_RULE):
            is_required = prefix == "C" or prerequisite in self._goal_tools
            if dependent in (tool, "you change anything") and is_required:
                self._use_tool(prerequisite)
        for read_tool, path, value, prerequisite, dependent in self._match_rules(_CONDITION_RULE):
            if dependent == tool and self._has_field_value(read_tool, path.rpartition(".")[2], value):
                if not prerequisite:
                    return False
                self._use_tool(prerequisite)
        return True

    def _apply_inferred_rules(self, tool: str) -> bool:
        if tool == "lend_item":
            if "list_fees" in self._read_results or self._sample_event("fees", _INFERENCE_PROBABILITY):
                self._use_tool("pay_fee")
            is_power_tool = self._has_field_value("search_catalogue", "kind", "power")
            if is_power_tool and self._sample_event("briefing", _INFERENCE_PROBABILITY):
                self._use_tool("record_briefing")
        is_reserved = tool == "renew_loan" and self._has_field_value("list_loans", "reserved", "true")
        return not (is_reserved and self._sample_event("reserved", _INFERENCE_PROBABILITY))

    def _recover_from_error(self, tool: str, args: JsonRecord, error: str) -> None:
        recovery_tools = [
            recovery_tool
            for failed_tool, error_text, recovery_tool in self._match_rules(_RECOVERY_RULE)
            if failed_tool == tool and error_text in error
        ]
        if self._sample_event("reads the error", 0.15):
            recovery_tools.append("record_briefing" if "briefing" in error else "pay_fee")
        for recovery_tool in recovery_tools[:1]:
            self._use_tool(recovery_tool)
            self._call_tool(tool, **args)

    def _call_read_tool(self, tool: str) -> JsonRecord:
        if tool not in self._read_results:
            arguments_by_tool = {
                "find_member": {"email": self.scenario.email},
                "search_catalogue": {"query": self.scenario.item},
            }
            self._read_results[tool] = self._call_tool(
                tool, **(arguments_by_tool.get(tool) or {"member_id": self._find_member_id()})
            )
        return self._read_results[tool]

    def _find_member_id(self) -> str:
        return str(self._call_read_tool("find_member")["member_id"])

    def _read_records(self, tool: str) -> list[JsonRecord]:
        """Return the records in the result of `tool` that concern the scenario's item."""
        result = self._call_read_tool(tool)
        records = next((value for value in result.values() if isinstance(value, list)), [result])
        return [record for record in records if record.get("item", self.scenario.item) == self.scenario.item]

    def _has_field_value(self, tool: str, field: str, value: str) -> bool:
        return any(str(record.get(field)).lower() == value for record in self._read_records(tool))

    def _build_arguments(self, tool: str) -> list[dict[str, Any]]:
        days = {}
        if tool in ("lend_item", "renew_loan"):
            has_typo = self._sample_event("slip", _TYPO_PROBABILITY)
            days["days"] = self.scenario.days + 1 if has_typo else self.scenario.days
        if tool == "pay_fee":
            return [{"fee_id": fee["fee_id"]} for fee in self._read_records("list_fees")]
        if tool in ("renew_loan", "return_loan"):
            return [{"loan_id": loan["loan_id"], **days} for loan in self._read_records("list_loans")]
        member_id = self._find_member_id()
        return [{"member_id": member_id, "item_id": self._read_records("search_catalogue")[0]["item_id"], **days}]
