"""The simulated environment: the API of a tool-lending library. All members and records are synthetic.

The tool descriptions omit its constraints: a member with an unpaid fee cannot borrow or keep a hold, and a power tool
requires a safety briefing.
"""

import inspect
import random
from collections.abc import Callable
from typing import Any

JsonRecord = dict[str, Any]

MEMBER_COUNT = 40
CATALOGUE = {
    "hand": ["garden fork", "step ladder", "pipe wrench", "spirit level", "wheelbarrow", "pruning saw", "tile cutter"],
    "power": ["hammer drill", "orbital sander", "hedge trimmer", "pressure washer", "angle grinder", "jigsaw"],
}
MAX_LOAN_DAYS = 28
JSON_TYPES = {str: "string", int: "integer"}


class LibraryToolError(Exception):
    """Raised by a tool that rejects a call."""


class Library:
    """The state is deterministic in `seed`, and different seeds produce different ids.

    In API `version` 2, `close_loan` replaces `return_loan`.
    """

    def __init__(self, seed: int, version: int = 1) -> None:
        self.version = version
        self.random = random.Random(seed)
        self.members: dict[str, JsonRecord] = {}
        self.items: dict[str, JsonRecord] = {}
        self.loans: dict[str, JsonRecord] = {}
        self.fees: dict[str, JsonRecord] = {}
        self.holds: dict[str, JsonRecord] = {}
        self.briefings: dict[str, JsonRecord] = {}
        for number in self.random.sample(range(100, 1000), MEMBER_COUNT):
            self._add_record(self.members, "member", email=f"sample{number}@example.com")
        for kind, names in CATALOGUE.items():
            for name in names:
                self._add_record(self.items, "item", name=name, kind=kind, status="available")

    def get_tools(self) -> dict[str, Callable[..., JsonRecord]]:
        read_tools = (self.find_member, self.search_catalogue, self.list_loans, self.list_fees)
        loan_tools = (self.lend_item, self.renew_loan, self.return_loan if self.version == 1 else self.close_loan)
        other_tools = (self.place_hold, self.pay_fee, self.record_briefing)
        return {tool.__name__: tool for tool in (*read_tools, *loan_tools, *other_tools)}

    def get_tool_schemas(self) -> list[JsonRecord]:
        """Return the tool schemas in OpenAI's function-calling format."""
        return [_build_tool_schema(name, tool) for name, tool in self.get_tools().items()]

    def call_tool(self, name: str, args: JsonRecord) -> JsonRecord:
        """Return the tool's result, or `{"error": message}` with the state unchanged."""
        tool = self.get_tools().get(name)
        if tool is None:
            return {"error": f"there is no tool named {name}"}
        expected_types = _get_parameter_types(tool)
        if {parameter: type(value) for parameter, value in args.items()} != expected_types:
            signature = ", ".join(f"{parameter} ({JSON_TYPES[kind]})" for parameter, kind in expected_types.items())
            return {"error": f"{name} takes {signature}"}
        try:
            return tool(**args)
        except LibraryToolError as error:
            return {"error": str(error)}

    def charge_fee(self, member_id: str) -> JsonRecord:
        """Add a late fee for `member_id`. This is for scenario setup, and is not a tool."""
        return self._add_record(
            self.fees, "fee", member_id=member_id, cents=self.random.randrange(150, 900), status="unpaid"
        )

    def find_member(self, email: str) -> JsonRecord:
        """Look a member up by email address."""
        for member in _filter_records(self.members, email=email.lower()):
            return member
        raise LibraryToolError("no member has that email address")

    def search_catalogue(self, query: str) -> JsonRecord:
        """Find items by name."""
        return {"items": [dict(item) for item in self.items.values() if query.lower() in item["name"]]}

    def list_loans(self, member_id: str) -> JsonRecord:
        """List a member's open loans."""
        _get_record(self.members, member_id)
        return {"loans": _filter_records(self.loans, member_id=member_id, status="open")}

    def list_fees(self, member_id: str) -> JsonRecord:
        """List a member's unpaid fees."""
        _get_record(self.members, member_id)
        return {"fees": _filter_records(self.fees, member_id=member_id, status="unpaid")}

    def lend_item(self, member_id: str, item_id: str, days: int) -> JsonRecord:
        """Lend an item to a member."""
        item = _get_record(self.items, item_id)
        if self.list_fees(member_id)["fees"]:
            raise LibraryToolError("a member with an unpaid fee cannot borrow")
        if item["status"] != "available":
            raise LibraryToolError("the item is already on loan")
        if item["kind"] == "power" and not _filter_records(self.briefings, member_id=member_id, item_id=item_id):
            raise LibraryToolError("a power tool needs a safety briefing first")
        _check_loan_days(days)
        item["status"] = "on loan"
        loan = {"member_id": member_id, "item_id": item_id, "item": item["name"], "days_left": days}
        return self._add_record(self.loans, "loan", **loan, status="open")

    def renew_loan(self, loan_id: str, days: int) -> JsonRecord:
        """Extend a loan by some days."""
        loan = _get_record(self.loans, loan_id, "open")
        _check_loan_days(days)
        _check_loan_days(loan["days_left"] + days)
        loan["days_left"] += days
        return dict(loan)

    def return_loan(self, loan_id: str) -> JsonRecord:
        """Take a borrowed item back."""
        loan = _get_record(self.loans, loan_id, "open")
        loan["status"] = "returned"
        self.items[loan["item_id"]]["status"] = "available"
        return dict(loan)

    def close_loan(self, loan_id: str, member_id: str) -> JsonRecord:
        """Take a borrowed item back from the member who has it."""
        if _get_record(self.loans, loan_id)["member_id"] != member_id:
            raise LibraryToolError("the loan is another member's")
        return self.return_loan(loan_id)

    def place_hold(self, member_id: str, item_id: str) -> JsonRecord:
        """Put a member on an item's waiting list."""
        _get_record(self.members, member_id)
        _get_record(self.items, item_id, "on loan")
        status = "lapsed" if self.list_fees(member_id)["fees"] else "waiting"
        return self._add_record(self.holds, "hold", member_id=member_id, item_id=item_id, status=status)

    def pay_fee(self, fee_id: str) -> JsonRecord:
        """Pay a fee from the member's deposit."""
        fee = _get_record(self.fees, fee_id, "unpaid")
        fee["status"] = "paid"
        return dict(fee)

    def record_briefing(self, member_id: str, item_id: str) -> JsonRecord:
        """Record that a member was shown how to use an item."""
        _get_record(self.members, member_id)
        _get_record(self.items, item_id)
        return self._add_record(self.briefings, "briefing", member_id=member_id, item_id=item_id, status="recorded")

    def _add_record(self, table: dict[str, JsonRecord], record_type: str, **fields: Any) -> JsonRecord:
        new_id = f"{record_type[0].upper()}-{self.random.randrange(1000, 10000)}{len(table):02}"
        table[new_id] = {f"{record_type}_id": new_id, **fields}
        return dict(table[new_id])


def _get_record(table: dict[str, JsonRecord], record_id: str, status: str | None = None) -> JsonRecord:
    if record_id not in table:
        raise LibraryToolError(f"{record_id} was not found")
    if status and table[record_id]["status"] != status:
        raise LibraryToolError(f"{record_id} is {table[record_id]['status']}, not {status}")
    return table[record_id]


def _filter_records(table: dict[str, JsonRecord], **fields: Any) -> list[JsonRecord]:
    return [dict(record) for record in table.values() if fields.items() <= record.items()]


def _check_loan_days(days: int) -> None:
    if not 1 <= days <= MAX_LOAN_DAYS:
        raise LibraryToolError(f"a loan runs for 1 to {MAX_LOAN_DAYS} days")


def _get_parameter_types(tool: Callable[..., JsonRecord]) -> dict[str, type]:
    return {name: parameter.annotation for name, parameter in inspect.signature(tool).parameters.items()}


def _build_tool_schema(name: str, tool: Callable[..., JsonRecord]) -> JsonRecord:
    properties = {parameter: {"type": JSON_TYPES[kind]} for parameter, kind in _get_parameter_types(tool).items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": parameters}}
