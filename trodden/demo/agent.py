"""A scripted agent. It receives a scenario's kind and values, and reads everything else through the tools."""

import json
from typing import Any

from trodden.demo.library import JsonRecord
from trodden.demo.scenarios import LibraryScenario


class ScriptedAgent:
    def __init__(self, scenario: LibraryScenario) -> None:
        self.scenario = scenario
        self.messages: list[JsonRecord] = [{"role": "user", "content": scenario.task}]

    def run(self) -> list[JsonRecord]:
        """Perform the scenario's task and return the conversation as OpenAI chat messages."""
        scripts = {
            "lend": self._lend_item,
            "renew": self._renew_loan,
            "return": self._return_item,
            "hold": self._place_hold,
            "settle": self._pay_fees,
        }
        member = self._call_tool("find_member", email=self.scenario.email)
        answer = scripts[self.scenario.kind](member["member_id"])
        return [*self.messages, {"role": "assistant", "content": answer}]

    def _lend_item(self, member_id: str) -> str:
        ids = {"member_id": member_id, "item_id": self._find_item_id()}
        loan = self._call_tool("lend_item", **ids, days=self.scenario.days)
        if "briefing" in loan.get("error", ""):
            self._call_tool("record_briefing", **ids)
            loan = self._call_tool("lend_item", **ids, days=self.scenario.days)
        return f"Done. The loan is {loan['loan_id']}."

    def _renew_loan(self, member_id: str) -> str:
        loan = self._call_tool("renew_loan", loan_id=self._find_loan_id(member_id), days=self.scenario.days)
        return f"Renewed. The loan has {loan['days_left']} days left."

    def _return_item(self, member_id: str) -> str:
        loan_id = self._find_loan_id(member_id)
        if "return_loan" in self.scenario.library.get_tools():
            loan = self._call_tool("return_loan", loan_id=loan_id)
        else:
            loan = self._call_tool("close_loan", loan_id=loan_id, member_id=member_id)
        return f"Loan {loan['loan_id']} is closed."

    def _place_hold(self, member_id: str) -> str:
        hold = self._call_tool("place_hold", member_id=member_id, item_id=self._find_item_id())
        return f"Hold {hold['hold_id']} is placed."

    def _pay_fees(self, member_id: str) -> str:
        for fee in self._call_tool("list_fees", member_id=member_id)["fees"]:
            self._call_tool("pay_fee", fee_id=fee["fee_id"])
        self._call_tool("list_fees", member_id=member_id)
        return "All fees are paid."

    def _find_item_id(self) -> str:
        return str(self._call_tool("search_catalogue", query=self.scenario.item)["items"][0]["item_id"])

    def _find_loan_id(self, member_id: str) -> str:
        loans = self._call_tool("list_loans", member_id=member_id)["loans"]
        return next(str(loan["loan_id"]) for loan in loans if loan["item"] == self.scenario.item)

    def _call_tool(self, tool: str, **args: Any) -> JsonRecord:
        result = self.scenario.library.call_tool(tool, args)
        call_id = f"call_{len(self.messages)}"
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)})
        return result
