"""Generates runs and tasks from word lists, with any number of distinct procedures and any run length."""

import itertools
import json
import random
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from bench import suites
from bench.suites import Json

_VERBS = (
    "approve archive assign cancel close copy delete disable export extend flag freeze import lock merge move pause "
    "publish refund reject release rename renew reopen reset restore schedule share split submit transfer upgrade"
)
_DOMAINS = (
    "airline apartment archive bakery bank brewery campus cargo casino charity cinema clinic conference courier dairy "
    "dental factory farm ferry festival fleet forestry gallery garage gym harbour hospital hotel insurance kitchen "
    "laboratory laundry legal library marina mining museum nursery orchard parking payroll pharmacy postal quarry "
    "radio railway recycling restaurant school shipyard solar stadium studio taxi theatre veterinary vineyard "
    "warehouse wedding zoo"
)
_ENTITIES = (
    "account agenda alert appointment audit badge batch booking budget campaign catalogue certificate claim complaint "
    "contract coupon deposit device discount draft estimate expense folder grant incident inspection inventory "
    "invoice lease ledger licence loan manifest membership memo mortgage notice parcel patent payment permit policy "
    "profile proposal quota receipt referral report reservation review roster route sample shift shipment "
    "subscription survey ticket voucher warranty"
)
_TASK_TEMPLATES = (
    "{Verb} the {domain} {entity} {number} for {email}.",
    "Please {verb} {domain} {entity} {number}. It belongs to {email}.",
    "I am {email}. Can you {verb} my {domain} {entity} {number}?",
    "For {email}, {verb} the {entity} {number} in the {domain} system.",
)
_FILLER = "checked pending routine weekly shared internal delivered noted reviewed queued confirmed updated"


class TaskType(NamedTuple):
    verb: str
    domain: str
    entity: str


@cache
def get_task_types() -> list[TaskType]:
    """Each type has a distinct procedure. The order is a fixed shuffle, so any slice is a uniform sample."""
    task_types = list(
        itertools.starmap(TaskType, itertools.product(_VERBS.split(), _DOMAINS.split(), _ENTITIES.split()))
    )
    random.Random(0).shuffle(task_types)
    return task_types


def generate_task(task_type: TaskType, seed: str) -> str:
    return _format_task(task_type, _RandomValues(seed))


def generate_run(task_type: TaskType, seed: str, *, pages: int = 0) -> Json:
    """A successful run as an envelope. Each of `pages` adds a call with a result of about 2 KB."""
    values, name = _RandomValues(seed), f"{task_type.domain}_{task_type.entity}"
    owner, record = {"owner_id": values.owner}, {"number": values.number}
    calls: list[tuple[str, Json, Any]] = [(f"find_{task_type.domain}_owner", {"email": values.email}, owner)]
    calls += [(f"list_{name}s", owner | {"page": page + 1}, values.generate_page()) for page in range(pages)]
    calls += [
        (f"get_{name}", record, record | {"status": "open", "revision": values.revision}),
        (f"{task_type.verb}_{name}", owner | record | {"revision": values.revision}, record | {"status": "done"}),
    ]
    messages: list[Json] = [{"role": "user", "content": _format_task(task_type, values)}]
    messages += [message for call in calls for message in suites.build_call_messages(*call)]
    return suites.build_envelope(seed, [*messages, {"role": "assistant", "content": "That is done."}])


def generate_bodies(numbers: Iterable[int], *, pages: int = 0, task_type: TaskType | None = None) -> list[bytes]:
    """One request body per number, of `task_type` or by default of the task type with that index."""
    name = "-".join(task_type) if task_type else "run"
    return [
        json.dumps(generate_run(task_type or get_task_types()[number], f"{name}-{number}", pages=pages)).encode()
        for number in numbers
    ]


class _RandomValues:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.email = f"user{self.random.randrange(10**7)}@example.com"
        self.owner, self.number, self.revision = self.generate_id("OW"), self.generate_id("RC"), self.generate_id("RV")

    def generate_id(self, prefix: str) -> str:
        return f"{prefix}-{self.random.randrange(10**6, 10**7)}"

    def generate_page(self) -> list[Json]:
        return [
            {
                "number": self.generate_id("RC"),
                "opened": f"2026-{self.random.randint(1, 12):02}-{self.random.randint(1, 28):02}",
                "amount": self.random.randrange(100_000) / 100,
                "remark": " ".join(self.random.choices(_FILLER.split(), k=12)),
            }
            for _ in range(10)
        ]


def _format_task(task_type: TaskType, values: _RandomValues) -> str:
    template = values.random.choice(_TASK_TEMPLATES)
    return template.format(
        Verb=task_type.verb.capitalize(), **task_type._asdict(), email=values.email, number=values.number
    )
