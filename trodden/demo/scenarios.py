"""Library tasks, each with a verifier that checks only the library's final state."""

from collections import Counter
from dataclasses import dataclass

from trodden.demo.library import JsonRecord, Library

TASK_TEMPLATES = {
    "lend": ["Lend the {item} to {email} for {days} days.", "{email} would like to borrow the {item} for {days} days."],
    "renew": [
        "Renew the {item} loan of {email} for {days} more days.",
        "{email} wants to keep the {item} longer. Extend the loan by {days} days.",
    ],
    "return": ["{email} has brought the {item} back. Check it in.", "Return the {item} that {email} borrowed."],
    "hold": ["Put {email} on the waiting list for the {item}.", "Place a hold on the {item} for {email}."],
    "settle": ["Pay all the unpaid fees of {email}.", "{email} wants to settle their outstanding fees."],
}

StateFact = tuple[str | int, ...]


@dataclass
class LibraryScenario:
    library: Library
    kind: str
    task: str
    # The values that appear in `task`.
    email: str
    item: str
    days: int
    expected_state: Counter[StateFact]

    def verify_state(self) -> bool:
        """Return whether the requested change was made, with no other side effect."""
        return _snapshot_state(self.library) == self.expected_state


def create_scenario(kind: str, seed: int, version: int = 1) -> LibraryScenario:
    """Create a scenario of `kind`, with its own library."""
    library = Library(seed, version)
    member, other_member = library.random.sample(list(library.members.values()), 2)
    item, other_item = library.random.sample(list(library.items.values()), 2)
    days = library.random.randrange(2, 15)
    _create_loan(library, member, other_item)
    if kind in ("renew", "return", "hold"):
        _create_loan(library, other_member if kind == "hold" else member, item)
    if kind == "settle":
        for _ in range(library.random.randrange(2, 4)):
            library.charge_fee(member["member_id"])
    task = TASK_TEMPLATES[kind][seed % len(TASK_TEMPLATES[kind])].format(
        item=item["name"], email=member["email"], days=days
    )
    expected_state = _compute_expected_state(kind, _snapshot_state(library), member["member_id"], item["item_id"], days)
    return LibraryScenario(library, kind, task, member["email"], item["name"], days, expected_state)


def _create_loan(library: Library, member: JsonRecord, item: JsonRecord) -> None:
    library.record_briefing(member["member_id"], item["item_id"])
    library.lend_item(member["member_id"], item["item_id"], library.random.randrange(1, 8))


def _compute_expected_state(
    kind: str, initial_state: Counter[StateFact], member_id: str, item_id: str, days: int
) -> Counter[StateFact]:
    if kind == "lend":
        return initial_state + Counter([("loan", member_id, item_id, days)])
    if kind == "hold":
        return initial_state + Counter([("hold", member_id, item_id)])
    if kind == "settle":
        return Counter(fact for fact in initial_state.elements() if fact[:2] != ("fee", member_id))
    loan = next(fact for fact in initial_state if fact[:3] == ("loan", member_id, item_id))
    renewed = [(*loan[:3], int(loan[3]) + days)] if kind == "renew" else []
    return initial_state - Counter([loan]) + Counter(renewed)


def _snapshot_state(library: Library) -> Counter[StateFact]:
    loans = (loan for loan in library.loans.values() if loan["status"] == "open")
    fees = (fee for fee in library.fees.values() if fee["status"] == "unpaid")
    holds = (hold for hold in library.holds.values() if hold["status"] == "waiting")
    facts: list[StateFact] = [("loan", loan["member_id"], loan["item_id"], loan["days_left"]) for loan in loans]
    facts += [("fee", fee["member_id"], fee["fee_id"]) for fee in fees]
    facts += [("hold", hold["member_id"], hold["item_id"]) for hold in holds]
    return Counter(facts)
