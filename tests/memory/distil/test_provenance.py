"""Notes hold no instance data, even where it is an everyday word, and keep what belongs to the environment."""

import json
import re
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from memory.consolidation.merge import RunProcedure, merge_procedures
from memory.distil import distil_run
from memory.distil.result_fields import matches_path
from reuse.notes.preview import build_unbound_note
from trajectories.formats.events import MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.transcript import build_run
from trajectories.run import Tool

FIRST_NAMES = ["rose", "mark", "bill", "grant", "hope", "daisy", "max", "chase", "summer", "may", "will", "hunter"]
LAST_NAMES = ["baker", "cook", "hill", "woods", "banks", "carpenter", "fox", "young", "stone", "miller"]
STYLES = [
    str.lower,
    str.title,
    lambda name: name.replace(" ", "_"),
    lambda name: name.split()[0],
    lambda name: name.split()[0].title(),
]


def build_calls_run(number, calls, *, task="Update the order {order}", prompt="", **fields):
    order = f"A-{number}8213"
    events = [MessageEvent("system", prompt), MessageEvent("user", task.format(order=order))]
    for tool, arguments, result in calls(order):
        events += [
            ToolCallEvent(tool, arguments),
            ToolResultEvent(result if isinstance(result, str) else json.dumps(result)),
        ]
    return build_run("test", events, id=f"run-{number}", scope="shop", **fields)


def render_runs(*runs):
    """All text that the note of `runs` and their hint candidates could show."""
    results = [distil_run(run) for run in runs]
    run_procedures = [
        RunProcedure(run.id, procedure, sorted(result.used_values), result.correlation_keys)
        for run, result in zip(runs, results, strict=True)
        for procedure in result.procedures[:1]
    ]
    note = build_unbound_note(merge_procedures(run_procedures), len(runs))
    hints = [candidate.text for result in results for candidate in result.hint_candidates]
    return "\n".join([note.text, msgspec.json.encode(note).decode(), *hints])


def update_order(order, **arguments):
    return "update_order", {"order_id": order, **arguments}, {"order_id": order, "status": "updated"}


def get_order(order, **fields):
    return "get_order", {"order_id": order}, {"order_id": order, **fields}


def run_shell(command, result="ok"):
    return "Bash", {"command": command}, result


# Each function plants `name` in one position of a run.
POSITIONS = {
    "argument": lambda name, order: [update_order(order, recipient=name)],
    "nested argument": lambda name, order: [update_order(order, address={"city": name, "street": f"1 {name} road"})],
    "list argument": lambda name, order: [update_order(order, recipients=[name])],
    "argument key": lambda name, order: [update_order(order, shares={name: 30})],
    "argument key beside a field": lambda name, order: [
        get_order(order, members=[name]),
        update_order(order, shares={"total": 60, name: 30}),
    ],
    "keyword": lambda name, order: [get_order(order, members=[name]), update_order(order, **{name: 30})],
    "result key": lambda name, order: [
        get_order(order, holders={name: {"payment_id": f"P{order}"}}),
        update_order(order, payment_id=f"P{order}"),
    ],
    "result key beside a field": lambda name, order: [
        get_order(order, **{name: f"P{order}"}),
        update_order(order, payment_id=f"P{order}"),
    ],
    "result label": lambda name, order: [
        ("get_order", {"order_id": order}, f"Payment of {name}: P{order}"),
        update_order(order, payment_id=f"P{order}"),
    ],
    "state": lambda name, order: [get_order(order, status=f"held by {name}"), update_order(order)],
    "state key": lambda name, order: [get_order(order, **{f"{name} status": "open"}), update_order(order)],
    "error": lambda name, order: [
        ("update_order", {"order_id": order, "slot": "am"}, f"Error: the slot is held by {name} and cannot be updated"),
        update_order(order, slot="pm"),
    ],
    "JSON error": lambda name, order: [
        ("update_order", {"order_id": order, "slot": "am"}, {"error": f"{name} is not allowed to update the order"}),
        update_order(order, slot="pm"),
    ],
    "URL after a collection": lambda name, order: [
        run_shell(f"curl -X POST https://api.example.com/users/{quote(name)}/orders/{order}")
    ],
    "URL prefix": lambda name, order: [
        ("post_request", {"url": f"https://api.example.com/{quote(name)}/orders/{order}"}, "ok")
    ],
    "URL query": lambda name, order: [
        run_shell(f"curl -X POST 'https://api.example.com/orders/{order}?owner={quote(name)}'")
    ],
    "JSON in a command": lambda name, order: [
        run_shell(f"curl -X POST https://api.example.com/orders/{order} -d '{json.dumps({'owner': name})}'")
    ],
    "option": lambda name, order: [run_shell(f"orders update {order} --owner '{name}'")],
    "variable": lambda name, order: [
        run_shell(f"OWNER='{name}' orders update {order}"),
        run_shell(f"OWNER='{name}' pytest -q", "3 passed"),
    ],
    "SQL": lambda name, order: [("run_sql", {"sql": f"UPDATE orders SET owner = '{name}' WHERE id = '{order}'"}, "1")],
    "route of a generic tool": lambda name, order: [
        ("http_request", {"method": "POST", "url": f"https://api.example.com/users/{quote(name)}/orders/{order}"}, "ok")
    ],
    "search query": lambda name, order: [
        (
            "search_docs",
            {"query": f"order policy for {name}"},
            f"## Order policy for {name}\nUse update_order(order_id).",
        ),
        update_order(order),
    ],
    "documented option": lambda name, order: [
        (
            "search_docs",
            {"query": "order policy"},
            f"## Order policy\nupdate_order(order_id, owner): owner is one of '{name}', 'zed'",
        ),
        update_order(order, owner=name),
    ],
    "dispatched argument": lambda name, order: [
        (
            "call_tool",
            {
                "tool_name": "update_order",
                "arguments": json.dumps({"order_id": order, "shares": {name: 3}, "to": name}),
            },
            "ok",
        )
    ],
    "error before a recovery": lambda name, order: [
        ("update_order", {"order_id": order}, f"Error: the order is locked by {name}"),
        ("unlock_order", {"order_id": order}, "ok"),
        update_order(order),
    ],
    "shell error before a recovery": lambda name, order: [
        run_shell(f"orders update {order}", f"Error: the order is locked by {name}"),
        run_shell(f"orders unlock {order}"),
        run_shell(f"orders update {order}"),
    ],
    "directory of a record": lambda name, order: [
        get_order(order, owner=name),
        run_shell(f"mv 'customers/{name}/{order}.pdf' archive/"),
    ],
    "Python argument": lambda name, order: [
        ("python", {"code": f"shop.update_order(order_id={order!r}, owner={name!r})"}, "ok")
    ],
    "Python key": lambda name, order: [
        ("python", {"code": "balances = shop.get_balances()\nprint(balances)"}, json.dumps({name: 30, "zed": 4})),
        ("python", {"code": f"shop.update_order(order_id={order!r}, amount=balances[{name!r}])"}, "ok"),
    ],
}


def find_name_words(name, text):
    words = set(re.findall("[a-z]+", name.lower()))
    return words.intersection(re.findall("[a-z]+", text.lower()))


@pytest.mark.parametrize("position", POSITIONS)
@settings(max_examples=30, derandomize=True, deadline=None, phases=[Phase.generate])
@given(
    first_name=st.sampled_from(FIRST_NAMES),
    last_name=st.sampled_from(LAST_NAMES),
    style=st.sampled_from(STYLES),
    subject=st.sampled_from(["", "customer-1"]),
    is_in_prompt=st.booleans(),
)
def test_a_name_in_two_runs_of_one_customer_is_in_no_note_or_hint(
    position, first_name, last_name, style, subject, is_in_prompt
):
    name = style(f"{first_name} {last_name}")
    prompt = f"Customer: {name}" if is_in_prompt else ""
    runs = [
        build_calls_run(number, lambda order: POSITIONS[position](name, order), prompt=prompt, subject=subject)
        for number in (1, 2)
    ]
    assert find_name_words(name, render_runs(*runs)) == set(), render_runs(*runs).partition('{"')[0]


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ("argument", 'recipient="harbour"'),
        ("result key", "holders.harbour.payment_id"),
        ("state", 'status "held by harbour"'),
        ("error", "the slot is held by harbour and cannot be updated"),
        ("URL prefix", "/harbour/orders/"),
    ],
)
def test_what_runs_of_different_subjects_agree_on_is_shown(position, expected):
    runs = [
        build_calls_run(number, lambda order: POSITIONS[position]("harbour", order), subject=f"customer-{number}")
        for number in (1, 2)
    ]
    assert expected in render_runs(*runs)


def test_a_value_of_the_system_prompt_is_never_a_constant():
    runs = [
        build_calls_run(
            number, lambda order: [update_order(order, clerk="rose")], prompt="Clerk: rose", subject=subject
        )
        for number, subject in enumerate(["ann", "bo"], 1)
    ]
    text = render_runs(*runs)
    assert "rose" not in text
    assert "clerk: take it from your own instructions" in text


def test_the_environment_is_kept_without_subjects():
    def build_calls(order):
        return [
            get_order(order, status="pending", items=[{"item_id": f"I{order}"}]),
            ("update_order", {"order_id": order}, "Error: item_id is required for a pending order"),
            update_order(
                order,
                item_id=f"I{order}",
                action="reship",
                priority="high",
                limit=25,
                address={"city": "x" + order, "county": "y" + order},
            ),
        ]

    text = render_runs(build_calls_run(1, build_calls), build_calls_run(2, build_calls))
    for expected in (
        'action="reship", priority="high", limit=25, address={"city": {{city}}, "county": {{county}}}',
        "→ items[].item_id",
        'status "pending"',
        'failed with "item_id is required for a pending order"',
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("options", "subjects", "is_shown"),
    [(["low", "high"], [""], True), (["rose", "mark"], ["", ""], False), (["oak", "pine"], ["ann", "bo"], True)],
)
def test_an_enum_is_shown_only_if_it_is_not_one_users(options, subjects, is_shown):
    tool = Tool("update_order", parameters={"properties": {"choice": {"enum": options}}})
    runs = [
        build_calls_run(
            number,
            lambda order, number=number: [update_order(order, choice=options[number % 2])],
            tools=[tool],
            subject=subject,
        )
        for number, subject in enumerate(subjects, 1)
    ]
    text = render_runs(*runs)
    assert [f'"{option}"' in text for option in options] == [is_shown] * 2


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.*.payment_id", "holders.rose.payment_id", True),
        ("payment_*[].id", "payment_log[].id", True),
        ("*.id", "a.b.id", False),
        ("*", "total", False),
    ],
)
def test_a_masked_path_matches_the_paths_that_it_could_stand_for(pattern, path, expected):
    assert matches_path(pattern, path) is expected


@pytest.mark.parametrize(
    ("control", "prose", "prompt"),
    [
        ("button 'Rose', hasPopup='menu'", "Orders", ""),
        ("button 'Message Rose'", "This order was placed by Rose Baker", ""),
        ("tab 'Rose'", "Welcome, Rose", ""),
        ("textbox 'Note for Rose'", "Orders", "You are helping Rose."),
    ],
)
def test_a_control_that_is_labelled_with_a_name_is_not_named(control, prose, prompt):
    def build_calls(order):
        def build_page(status):
            elements = [
                f"[1] {control}",
                "[2] button 'Submit order'",
                f"StaticText '{prose}'",
                f"StaticText '{status}'",
            ]
            return "\n\t".join(["RootWebArea 'Shop'", *elements])

        action = ("fill", {"bid": "1", "value": "for rose"}) if "textbox" in control else ("click", {"bid": "1"})
        return [
            ("goto", {"url": "https://shop.example.com"}, build_page("a")),
            (*action, build_page("b")),
            ("click", {"bid": "2"}, build_page("c")),
        ]

    text = render_runs(*(build_calls_run(number, build_calls, prompt=prompt) for number in (1, 2)))
    assert "Submit order" in text
    assert "rose" not in text.lower()
