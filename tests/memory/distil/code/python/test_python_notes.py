import ast
import re

import pytest

from memory.distil import distil_run
from memory.distil.code.python import python_outline
from memory.distil.code.quoting import fill_template
from tests.support.runs import repl_runs, repl_sessions
from trajectories.run import Call, Run


def distil_code(run):
    (procedure,) = distil_run(run).procedures
    return "\n".join(step.args["code"] for step in procedure.steps)


def extract_function_names(code):
    return list(dict.fromkeys(re.findall(r"apis\.\w+\.(\w+)", code)))


def build_python_run(task, *cells, tool="python", parameter="code"):
    steps = [Call(tool, {parameter: code}, result) for code, result in cells]
    return Run(format="test", task=task, steps=steps)


def test_note_lists_relevant_calls_with_new_values(recall_note):
    task = 'Create a list called "Gym Mix" with all the techno tracks in my library.'
    note = recall_note(
        task, repl_runs.record_playlist_run(1, "jazz", "Late Night"), repl_runs.record_most_played_run(2, "blues")
    )
    assert extract_function_names(note.text) == [
        *("show_profile", "show_passwords", "login", "show_library", "show_track"),
        *("create_list", "add_track_to_list", "finish_task"),
    ]
    assert {"Gym Mix", "techno"} == {binding.value for binding in note.bindings} - {None}
    assert "# all pages" in note.text
    assert not re.search("jazz|Late Night|example|…", note.text)


def test_failed_call_becomes_pitfall_with_fix():
    (procedure,) = distil_run(repl_runs.record_playlist_run(1, "jazz", "Late Night")).procedures
    (pitfall,) = procedure.pitfalls
    assert pitfall.text.endswith('"You are not authorized to read this list"; passing access_token fixed it.')


def test_answer_origin_is_selecting_code_rather_than_first_occurrence():
    (procedure,) = distil_run(repl_runs.record_most_played_run(2, "blues")).procedures
    origin = next(slot.origin for slot in procedure.slots if slot.name == "answer")
    assert "max(" in next(step.args["code"] for step in procedure.steps if step.id == origin.step)
    assert not procedure.effects


def test_copied_value_origin_has_path_and_record_selector():
    (procedure,) = distil_run(repl_runs.record_payment_run(3, "Priya Raman", 25, "Pizza night")).procedures
    origins = {slot.name: (slot.origin.path, slot.origin.hint) for slot in procedure.slots}
    assert origins["wallet_password"] == ("[].password", "where account_name is 'wallet'")
    assert origins["receiver"] == ("[].email", "")


def test_filled_templates_execute_new_task():
    (procedure,) = distil_run(repl_runs.record_payment_run(3, "Priya Raman", 25, "Pizza night")).procedures
    apps = repl_runs.SampleApps(9)
    values = {"username": apps.email, **{f"{app}_password": value for app, value in apps.passwords.items()}}
    values |= {"name": "Yuki Morita", "receiver": "yuki9@example.net", "amount": 40, "memo": 'Bob\'s "gift"'}
    repl = repl_runs.RecordingRepl("", apis=apps.apis())
    assert "Traceback" not in "".join(
        repl(fill_template(step.args["code"], values, "python")) for step in procedure.steps
    )
    expected_payment = {
        "access_token": apps.token,
        "receiver": "yuki9@example.net",
        "amount": 40,
        "memo": 'Bob\'s "gift"',
    }
    assert apps.done == [("send_money", expected_payment), ("finish_task", {})]


def test_functions_passed_to_helper_are_calls_and_later_read_is_verification():
    (procedure,) = distil_run(repl_runs.record_deny_requests_run(4, "coworker")).procedures
    assert procedure.effects[0].calls == "apis.wallet.show_requests, apis.wallet.deny_request"
    assert (
        procedure.verification[0].text
        == "After {step}, apis.wallet.show_requests returns the request_id that you passed."
    )


@pytest.mark.parametrize("rounds", [1, 4, 40])
def test_long_session_is_summarized_and_keeps_every_call(recall_note, rounds):
    run = repl_runs.record_verbose_run(5, rounds)
    note = recall_note(run.task.replace("$12", "$31"), run)
    assert extract_function_names(note.text) == [
        *("show_profile", "show_passwords", "login", "search_contacts", "show_requests", "show_library"),
        *("show_track", "send_money", "create_list", "add_track_to_list", "finish_task"),
    ]
    assert all(word in note.text for word in ("amount=31", "play_count", "genre", "list_id", "sender"))
    assert len(note.text) < 3_000


def test_calls_that_differ_only_in_copied_ids_collapse_into_loop():
    listing = ("print(shop.list_orders())", "[{'order_id': 90417}, {'order_id': 90422}]")
    cancels = [(f"shop.cancel_order(order_id={order_id})", "") for order_id in (90417, 90422)]
    (procedure,) = distil_run(build_python_run("Cancel my orders.", listing, *cancels)).procedures
    assert [(step.calls, bool(step.loop)) for step in procedure.steps] == [
        ("shop.list_orders", False),
        ("shop.cancel_order", True),
    ]


def test_print_is_kept_when_answer_literal_is_derived_from_its_output():
    cells = [("print(shop.list_orders())", "[{'total': 30}, {'total': 47}]"), ("final_answer(77)", "")]
    assert (
        distil_code(build_python_run("What have I spent?", *cells))
        == "print(shop.list_orders())\nfinal_answer({{answer}})"
    )


def test_statements_before_failing_line_are_kept():
    failed_cell = (
        "key = shop.login()\nshop.nope()",
        'Traceback (most recent call last):\n  File "<cell>", line 2\nError',
    )
    assert "shop.login()" in distil_code(
        build_python_run("Empty my cart.", failed_cell, ("shop.clear_cart(key=key)", ""))
    )


def test_cell_with_redacted_argument_is_parsed():
    cell = 'key = shop.login(password=[secret:6d549811d11f]"token"]\nshop.clear_cart(key=key)'
    assert "shop.login(password={{password}})['token']" in distil_code(build_python_run("Empty my cart.", (cell, "")))


def test_python_is_detected_under_any_tool_name():
    run = build_python_run(
        "Close ticket 48213.", ("desk.close_ticket(48213)", "ok"), tool="sandbox", parameter="source"
    )
    assert distil_run(run).procedures[0].steps[0].args == {"source": "desk.close_ticket({{ticket}})"}


def test_url_template_keeps_route_segments():
    code = (
        "import requests\nrequests.post('http://10.0.0.7/api/orders/48213/cancel?notify=ana', json={'reason': 'late'})"
    )
    assert distil_code(build_python_run("Cancel order 48213.", (code, ""))) == (
        "import requests\nrequests.post('http://{{host}}/api/orders/{{order}}/cancel?notify={{notify}}', "
        "json={'reason': {{reason}}})"
    )


@pytest.mark.parametrize(
    "loop",
    [
        "n = 1\nwhile True:\n    got = shop.list_orders(page=n)\n    if not got:\n        break\n"
        "    orders += got\n    n += 1",
        "n = 1\nwhile n < 9:\n    got = shop.list_orders(page=n)\n    if got:\n        orders.extend(got)\n"
        "        n = n + 1\n    else:\n        break",
        "for n in range(1, 50):\n    got = shop.list_orders(page=n)\n    orders.extend(got)",
    ],
)
def test_pagination_loop_collapses_into_one_line(loop):
    run = build_python_run("Cancel my orders.", (f"orders = []\n{loop}\nshop.cancel_orders(orders)", ""))
    assert distil_code(run) == "orders = shop.list_orders(page=1)  # all pages\nshop.cancel_orders(orders)"


def test_exception_handler_with_fallback_call_is_kept():
    cell = "try:\n    apis.a.add_review(stars=5)\nexcept Exception as marta:\n    apis.a.update_review(stars=5)"
    code = distil_code(build_python_run("Leave a review with 5 stars.", (cell, "")))
    assert extract_function_names(code) == ["add_review", "update_review"]
    assert "marta" not in code


@pytest.mark.parametrize(
    ("cell", "expected_suffix"),
    [
        ("rows = []\nfor i in range(10):\n    rows.extend(apis.a.list_rows(page=i))", "(page=0)  # all pages"),
        (
            "def f():\n    out, i = [], 0\n    while True:\n        r = apis.a.list_rows(page=i)\n"
            "        if not r:\n            return out\n        out += r\n        i += 1\nrows = f()",
            "(page=0)  # all pages\n    return out",
        ),
    ],
)
def test_pagination_with_direct_extend_or_return_is_collapsed(cell, expected_suffix):
    assert expected_suffix in distil_code(
        build_python_run("How many rows are there?", (f"{cell}\nprint(len(rows))", "12"))
    )


def test_joined_answer_is_traced_to_its_step_and_opposite_superlative_is_flagged(recall_note):
    run = build_python_run(
        "List my 2 most played songs.",
        ("print(sorted(apis.a.list_songs(), key=len, reverse=True)[:2])", "['Iron Sky', 'Red Door']"),
        ("apis.a.finish_task(answer='Iron Sky, Red Door')", ""),
    )
    assert "answer: step 1" in recall_note("List my 4 most played songs.", run).text
    assert "opposite" not in recall_note("List my 4 most played songs.", run).text
    assert (
        'says "least", and the code shown is for the opposite' in recall_note("List my 4 least played songs.", run).text
    )


@pytest.mark.parametrize("size_limit", [2_500, 0])
@pytest.mark.parametrize(
    "build_run",
    [
        repl_sessions.build_bill_split_run,
        repl_sessions.build_spending_report_run,
        repl_sessions.build_playlist_cleanup_run,
    ],
)
def test_long_session_gives_valid_code_with_named_slots(build_run, size_limit, monkeypatch):
    for name in ("_SOFT_SIZE_LIMIT", "_HARD_SIZE_LIMIT"):
        monkeypatch.setattr(python_outline, name, min(size_limit, getattr(python_outline, name)))
    code = distil_code(build_run())
    ast.parse(code)
    assert re.search(r"access_token=\w+_access_token", code)
    assert not re.search(r"=_\b|\{\{value|_[3-9]\}\}", code)
    assert not re.search("(?i)marta|rose|roommate|coworker|electricity|pizza|power", code)


def test_keywords_that_the_agent_chose_are_summarized_with_the_fields_read():
    code = distil_code(repl_sessions.build_spending_report_run())
    assert re.search(r"totals = \.\.\.  # compute from received, emails; .*reads description, amount", code)


def test_formula_and_date_format_are_kept():
    code = distil_code(repl_sessions.build_bill_split_run())
    assert "share = round(total_amount / (len(contacts) + 1), 2)" in code
    assert "strftime('%Y-%m-01')" in code


@pytest.mark.parametrize(
    ("task", "cell"),
    [
        ("Do my usual routine.", "for row in app.list_rows():\n    app.follow_row(row_id=row['id'])"),
        ("Follow the first row.", "print(app.follow_row(row_id=app.list_rows()[0]['id']))"),
    ],
)
def test_function_with_unknown_verb_is_a_write_if_requested_or_its_result_is_unused(task, cell):
    (procedure,) = distil_run(build_python_run(task, (cell, "ok"), ("app.close_session_log()", ""))).procedures
    assert any("app.follow_row" in step.calls for step in procedure.effects)


def test_slot_is_named_after_the_field_that_a_variable_holds():
    cell = (
        "for row in app.list_rows():\n    text = row['description'].lower()\n"
        "    if 'pizza' in text or 'taco' in text or 'sushi' in text:\n        app.delete_row(row_id=row['id'])"
    )
    code = distil_code(build_python_run("Delete my food rows.", (cell, "")))
    assert "any((keyword in text for keyword in {{description_keywords}}))" in code


def test_prose_f_string_is_one_slot():
    cell = "for row in app.list_rows():\n    app.send_note(body=f\"Dear {row['name']}, pay {row['amount']} by friday\")"
    (procedure,) = distil_run(build_python_run("Remind everyone.", (cell, ""))).procedures
    assert [(slot.name, slot.origin.hint) for slot in procedure.slots] == [
        ("body", "write a text that includes row['name'], row['amount']")
    ]
