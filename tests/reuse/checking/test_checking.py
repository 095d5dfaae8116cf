import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reuse.checking.observed_values import ObservedValues
from reuse.checking.services import CheckContext, find_problems
from reuse.models import Objection
from reuse.schemas import Line, Note, NoteStep, ParsedQuery
from trajectories.run import Call, Message
from trodden import pipeline
from trodden.demo.agent import ScriptedAgent


def build_call_messages(tool, args, result, number=0):
    call = {"id": f"x{number}", "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"x{number}", "content": json.dumps(result)},
    ]


def post_check(client, answer, messages=(), tool=None, **args):
    body = {"messages": list(messages)} | ({"call": {"tool": tool, "args": args}} if tool else {})
    response = client.post(f"recalls/{answer['id']}/check", body)
    assert response.status_code == 200, response.content
    assert response.json()["ok"] == (not response.json()["problems"])
    return response.json()["problems"]


def get_problem_kinds(problems):
    return [(problem["kind"], problem["param"]) for problem in problems]


@pytest.fixture
def renewal(harness):
    source_scenario = harness.ingest_sample_runs("renew")[0]
    scenario = harness.create_task("renew")
    answer = harness.recall_task(scenario)
    assert answer["note"]
    return source_scenario, answer, ScriptedAgent(scenario).run()


def test_valid_run_passes_every_call_check_and_the_finish_check(harness, renewal):
    _, answer, messages = renewal
    calls = [
        (index, message["tool_calls"][0]["function"])
        for index, message in enumerate(messages)
        if "tool_calls" in message
    ]
    assert len(calls) == 3
    for index, call in calls:
        assert post_check(harness.client, answer, messages[:index], call["name"], **json.loads(call["arguments"])) == []
    assert post_check(harness.client, answer, messages) == []


def test_source_value_is_stale_and_the_message_names_its_origin(harness, renewal):
    source_scenario, answer, messages = renewal
    loan = list(source_scenario.library.loans)[-1]
    problems = post_check(harness.client, answer, messages[:5], "renew_loan", loan_id=loan)
    assert get_problem_kinds(problems) == [("stale", "loan_id")]
    assert "list_loans" in problems[0]["message"]
    assert loan not in json.dumps(problems) + str(list(Objection.objects.values()))


@pytest.mark.parametrize("template", ["{}", "mail {} --now", "https://example.com/a?to={}", 'send(to="{}")'])
def test_source_value_is_found_inside_other_values(harness, renewal, template):
    source_scenario, answer, messages = renewal
    problems = post_check(
        harness.client, answer, messages[:1], "run", input={"deep": [template.format(source_scenario.email.upper())]}
    )
    assert get_problem_kinds(problems) == [("stale", "input")]


def test_only_user_messages_system_prompts_and_results_ground_a_value(harness, renewal):
    source_scenario, answer, messages = renewal

    def check_after(*extra_messages):
        return get_problem_kinds(
            post_check(
                harness.client, answer, [*messages[:1], *extra_messages], "find_member", email=source_scenario.email
            )
        )

    assert check_after({"role": "user", "content": f"Or try {source_scenario.email}."}) == []
    assert check_after({"role": "system", "content": f"You act for {source_scenario.email}."}) == []
    assert check_after(*build_call_messages("whoami", {}, {"email": source_scenario.email})) == []
    assert check_after({"role": "assistant", "content": f"I will use {source_scenario.email}."}) == [("stale", "email")]
    assert check_after(
        *build_call_messages(
            "find_member", {"email": source_scenario.email}, {"error": f"{source_scenario.email} is unknown"}
        )
    ) == [("stale", "email")]


def test_invented_identifier_or_placeholder_is_ungrounded(harness, renewal):
    _, answer, messages = renewal
    for value in ("L-00000000", "{{loan_id}}"):
        problems = post_check(harness.client, answer, messages[:5], "renew_loan", loan_id=value)
        assert get_problem_kinds(problems) == [("ungrounded", "loan_id")]
    assert (
        post_check(harness.client, answer, messages[:5], "pay", cents=123456, on="2031-04-05", why="It was late") == []
    )


def test_source_secret_is_stale_and_a_repeated_command_is_not(harness):
    def build_messages(user, password):
        messages = [{"role": "user", "content": f"Reset the login of {user} to password={password}"}]
        messages += build_call_messages("reset_login", {"user": user, "password": password}, {"status": "done"})
        return messages + build_call_messages("bash", {"command": "git status --short"}, "clean", 1)

    harness.client.post(
        "trajectories", {"messages": build_messages("sample_ann", "Xk29!pqv7"), "outcome": {"success": True}}
    )
    pipeline.drain_queues()
    messages = build_messages("sample_bob", "Zr55!mmt1")[:1]
    answer = harness.client.post("recall", {"messages": messages}).json()
    problems = post_check(harness.client, answer, messages, "reset_login", user="sample_bob", password="Xk29!pqv7")
    assert get_problem_kinds(problems) == [("stale", "password")]
    assert post_check(harness.client, answer, messages, "reset_login", user="sample_bob", password="Zr55!mmt1") == []
    assert post_check(harness.client, answer, messages, "bash", command="git status --short") == []


def test_a_value_at_the_end_of_a_long_observation_is_grounded(harness):
    answer = harness.client.post("recall", {"task": "Ship it", "observation": "word " * 9_000 + "AB-123456"}).json()
    assert post_check(harness.client, answer, [], "ship", parcel_id="AB-123456") == []
    assert get_problem_kinds(post_check(harness.client, answer, [], "ship", parcel_id="AB-654321")) == [
        ("ungrounded", "parcel_id")
    ]


def test_only_the_owner_or_a_harness_key_of_the_bank_may_check_and_report(create_api_client):
    owner, other = create_api_client("agent"), create_api_client("agent")
    recall = owner.post("recall", {"task": "Ship it"}).json()["id"]
    for path, body in [(f"recalls/{recall}/check", {}), (f"recalls/{recall}/outcome", {"success": True})]:
        callers = [owner, create_api_client("harness"), other, create_api_client("curator", bank="elsewhere")]
        assert [caller.post(path, body).status_code for caller in callers] == [200, 200, 404, 404]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"call": {"args": {}}}, 400),
        ({"call": {"tool": "a", "args": []}}, 400),
        ({"messages": "hello"}, 400),
        ({"call": {"tool": "a\0", "args": {"\0id": "AB-123456", "n": 10**30, "x": "٣٣", "y": 1e308}}}, 200),
        ({"call": {"tool": "a", "args": {f"p{n}_id": f"AB-{n:06}" for n in range(5_000)}}}, 200),
    ],
)
def test_malformed_input_returns_400_and_extreme_input_returns_200(harness, renewal, body, status):
    assert harness.client.post(f"recalls/{renewal[1]['id']}/check", body).status_code == status
    assert harness.client.post("recalls/%00/check", {}).status_code == 404


def build_step(tool, changes=False):
    return NoteStep(tool=tool, args={}, text=f"{tool}()", changes=changes, evidence=[])


NOTE = Note(
    text="",
    bindings=[],
    workflow=[build_step("get_parcel"), build_step(None), build_step("cancel_parcel", True), build_step("get_parcel")],
    conditions=[Line(text="", tool="get_parcel", path="status", value="open", guards="cancel_parcel", evidence=[])],
    verification=[Line(text="Step 4 shows it.", tool="get_parcel", path="status", value="cancelled", evidence=[])],
)
CONSENT = [Message("assistant", "Cancel it?"), Message("user", "Yes")]
CANCEL = Call("cancel_parcel", {"id": "P-1"}, "ok")


def build_read_call(status, parcel="P-1"):
    return Call("get_parcel", {"id": parcel}, json.dumps({"id": parcel, "status": status}))


def find_problem_messages(call, steps, note=NOTE):
    context = CheckContext(ParsedQuery(task="Cancel P-1, not P-2"), note, [], [], False)
    return [f"{problem.kind}: {problem.message}" for problem in find_problems(context, call, steps)]


@pytest.mark.parametrize(
    ("call", "steps", "expected"),
    [
        (CANCEL, [build_read_call("open"), build_read_call("sent", "P-2"), *CONSENT], None),
        (
            CANCEL,
            [build_read_call("sent"), build_read_call("open", "P-2"), *CONSENT],
            'condition: .* status "open", and it shows otherwise',
        ),
        (CANCEL, CONSENT, "condition: .* Call get_parcel first"),
        (CANCEL, [build_read_call("open")], "condition: .* wait for a yes"),
        (None, [build_read_call("open"), CANCEL, build_read_call("cancelled")], None),
        (None, [build_read_call("sent")], None),
        (None, [build_read_call("open")], "unverified: Step 3"),
        (None, [build_read_call("open"), Call("cancel_parcel", {}, "no", error=True)], "unverified: Step 3"),
        (None, [build_read_call("open"), CANCEL], "unverified: Call get_parcel before you finish"),
        (
            None,
            [build_read_call("open"), CANCEL, build_read_call("open")],
            'unverified: get_parcel does not show status "cancelled"',
        ),
    ],
)
def test_unmet_conditions_and_verification_lines_are_reported(call, steps, expected):
    messages = find_problem_messages(call, steps)
    assert len(messages) == (1 if expected else 0)
    assert not expected or re.match(expected, messages[0])


def test_an_element_must_be_on_the_current_page():
    pages = [Call("click", {}, "[11] link 'Parcels'"), Call("click", {"bid": "11"}, "[25] button 'Save'")]
    assert find_problem_messages(Call("click", {"bid": "25"}), pages, None) == []
    assert "no element of the current page" in find_problem_messages(Call("click", {"bid": "11"}), pages, None)[0]


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("$1,200.50", "1200.5", True),
        ("on March 3rd", "2031-03-03", True),
        ("on March 3rd", "2031-03-04", False),
        ("www.example.com", "https://www.example.com/", True),
        ("call (555) 010-9999", "5550109999", True),
        (r"Zo\u00eb", "Zoë", True),
        ("cwd /srv/app holds main.py", "/srv/app/main.py", True),
        ("cwd /srv/app holds main.py", "/srv/old/main.py", False),
        ("order 1234567", "123456", False),
    ],
)
def test_observed_value_matches_in_alternative_formats(text, value, expected):
    assert ObservedValues([text], "", []).contains_value(value) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(max_size=30), st.text(max_size=30))
def test_observed_value_is_found_before_and_after_indexing(value, other):
    observed = ObservedValues([], "", [Call("get", {}, f"{other} \n {value} \n"), Call("get", {}, "")])
    assert observed.contains_value(value)
    assert not any(observed.contains_value(f"absent-{number}") for number in range(210))
    assert observed.contains_value(value)


@pytest.mark.parametrize(
    "embed",
    [
        lambda value: [*(f"word {index}" for index in range(600)), value],
        lambda value: "word " * 6_000 + value,
        lambda value: " ".join([*(f"a{index}" for index in range(300)), value]),
    ],
    ids=["long list", "long text", "text with many values"],
)
def test_stale_value_is_found_at_the_end_of_a_large_argument(harness, renewal, embed):
    source_scenario, answer, messages = renewal
    problems = post_check(harness.client, answer, messages[:1], "run", input=embed(source_scenario.email))
    assert get_problem_kinds(problems) == [("stale", "input")]


@pytest.mark.parametrize("argument", [list(range(20_001)), "a" * 1_000_001], ids=["values", "characters"])
def test_call_past_a_limit_is_refused(harness, renewal, argument):
    body = {"call": {"tool": "run", "args": {"input": argument}}}
    response = harness.client.post(f"recalls/{renewal[1]['id']}/check", body)
    assert response.status_code == 413
    assert "`call.args`" in response.json()["detail"]


def test_error_that_echoes_a_late_argument_is_no_observation():
    failure = Call("delete", {"ids": [*map(str, range(200)), "ZK-99812"]}, "Unknown id ZK-99812", error=True)
    assert not ObservedValues([], "", [failure]).contains_value("ZK-99812")
