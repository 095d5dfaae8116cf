"""A note leaves out excluded steps, puts branches under their conditions and names the parts that it lacks."""

import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.schemas import ParsedQuery
from tests.support.runs.run_builders import build_call, build_run

OK = {"status": "ok"}
OFFBOARD_TASK = "Offboard ray.cruz@example.com, last day 2027-03-31"


def build_runs(number, email, name):
    version, invoice, order = f"1.{number}.0", f"INV-100{number}1", f"O-200{number}1"
    calls_by_task = {
        f"Release version {version}": [
            build_call("Bash", f"tagged v{version}", command=f"scripts/release.sh {version}"),
            build_call("Bash", "main -> main", command="git push --follow-tags"),
        ],
        f"Offboard {email}, last day 2026-11-1{number}": [
            build_call("suspend_user", OK, email=email),
            build_call("delete_mailbox", OK, email=email),
            build_call("end_contract", OK, email=email, last_day=f"2026-11-1{number}"),
            build_call("send_email", OK, to=email),
        ],
        f"Reset MFA for {email}": [build_call("reset_mfa", OK, email=email)],
        f"If {name} has overdue tasks, email them 'Please send an update'. Otherwise email them 'Nice work'.": [
            build_call("search_tasks", [{"id": "T-10021", "overdue": False}], assignee=name),
            build_call("send_email", OK, to=name, body="Nice work"),
        ],
        f"If invoice {invoice} is paid, refund it, otherwise void it": [
            build_call("get_invoice", {"status": "open"}, invoice_id=invoice),
            build_call("void_invoice", OK, invoice_id=invoice),
        ],
        f"Cancel the order {order}": [build_call("cancel_order", OK, order_id=order, notify_customer=True)],
    }
    return [
        build_run(f"run-{number}-{index}", task, *calls, subject=name)
        for index, (task, calls) in enumerate(calls_by_task.items())
    ]


@pytest.fixture(scope="module")
def get_note():
    runs = [*build_runs(2, "ana.voss@example.com", "ana"), *build_runs(4, "ben.lund@example.com", "ben")]
    bank = InMemoryBank(get_encoder(), [indexed for run in runs for indexed in index_run(get_encoder(), run)])
    return lambda task: bank.recall_note(ParsedQuery(task=task)).note


def get_tools(note, *, conditional=False):
    return [step.tool for step in note.workflow if step.conditional == conditional]


@pytest.mark.parametrize(
    "exclusion",
    [
        ", but don't push yet",
        " without pushing",
        ", no push",
        ". I'll push it myself",
        ", hold off on the push",
        " but do not deploy or push",
        ". It must not be pushed",
    ],
)
def test_excluded_command_is_left_out_and_named(get_note, exclusion):
    note = get_note(f"Release version 1.6.0{exclusion}")
    assert [step.args["command"] for step in note.workflow] == ["scripts/release.sh 1.6.0"]
    assert '\n\nLeft out, as the task says\n- git push: "' in note.text
    assert note.title == "scripts/release.sh"
    assert not note.uncovered


@pytest.mark.parametrize("remark", ["Don't forget to push.", "We never pushed the last one.", "No push has failed."])
def test_statement_excludes_nothing(get_note, remark):
    assert len(get_note(f"Release version 1.6.0. {remark}").workflow) == 2


@pytest.mark.parametrize(
    ("exclusion", "excluded_tool"),
    [
        (" without emailing them", "send_email"),
        (". Do not notify him.", "send_email"),
        (", no farewell email", "send_email"),
        (", no need to tell anyone", "send_email"),
        (". He shouldn't get an email.", "send_email"),
        (", but keep his mailbox", "delete_mailbox"),
        (", leave the mailbox alone", "delete_mailbox"),
        (", but keep him active", "suspend_user"),
    ],
)
def test_excluded_call_is_left_out_and_the_rest_is_served(get_note, exclusion, excluded_tool):
    tools = ["suspend_user", "delete_mailbox", "end_contract", "send_email"]
    assert get_tools(get_note(OFFBOARD_TASK + exclusion)) == [tool for tool in tools if tool != excluded_tool]


def test_exclusion_with_an_unknown_object_makes_the_step_conditional(get_note):
    assert get_tools(get_note(f"{OFFBOARD_TASK}. Don't delete the backups."), conditional=True) == ["delete_mailbox"]


def test_destructive_command_of_every_run_is_conditional_if_the_task_protects_something(recall_note):
    runs = [
        build_run(
            f"run-{number}",
            f"Reset the checkout and deploy version 1.{number}.0",
            build_call("Bash", "HEAD is now at the last commit", command="git reset --hard"),
            build_call("Bash", "deployed", command=f"scripts/deploy.sh 1.{number}.0"),
        )
        for number in (2, 4)
    ]
    note = recall_note("Reset the checkout and deploy version 1.6.0, but keep my uncommitted changes", *runs)
    assert [step.args["command"] for step in note.workflow if not step.conditional] == ["scripts/deploy.sh 1.6.0"]


def test_exclusion_turns_off_a_notification_flag(get_note):
    [step] = get_note("Cancel the order O-30033 without notifying the customer").workflow
    assert step.args == {"order_id": "O-30033", "notify_customer": False}


def test_exclusion_of_another_record_keeps_the_step(get_note):
    [step] = get_note("Cancel the order O-30033 but don't cancel O-30055").workflow
    assert (step.args["order_id"], step.conditional) == ("O-30033", False)


@pytest.mark.parametrize(
    "task",
    [
        "If zed has overdue tasks, email them 'Hurry up'. Otherwise email them 'Well done'.",
        "If zed has overdue tasks email them 'Hurry up', else email them 'Well done'",
        "Email zed 'Hurry up' if zed has overdue tasks, otherwise 'Well done'",
        "Check whether zed has overdue tasks. If so, email them 'Hurry up'. If not, email them 'Well done'.",
    ],
)
def test_each_branch_has_its_condition_and_values(get_note, task):
    writes = [step for step in get_note(task).workflow if step.changes]
    assert [(step.text.partition(":")[0], step.args["body"], step.conditional) for step in writes] == [
        ('Only if "zed has overdue tasks" holds', "Hurry up", True),
        ('Only if "zed has overdue tasks" does not hold', "Well done", True),
    ]


def test_only_the_write_of_a_branch_is_conditional(recall_note):
    run = build_run(
        "old",
        "Refund invoice INV-10021 and email the customer a confirmation",
        build_call("create_refund", OK, invoice_id="INV-10021"),
        build_call("send_email", OK, invoice_id="INV-10021"),
    )
    note = recall_note("Refund invoice INV-20033. If the customer is a VIP, email them a confirmation.", run)
    assert (get_tools(note), get_tools(note, conditional=True), note.uncovered) == (
        ["create_refund"],
        ["send_email"],
        [],
    )


def test_branch_that_no_run_took_is_uncovered(get_note):
    note = get_note("If invoice INV-30033 is paid, refund it, otherwise void it")
    assert note.workflow[-1].text.startswith('Only if "invoice INV-30033 is paid" does not hold: void_invoice(')
    assert note.uncovered == ["If invoice INV-30033 is paid, refund it"]


@pytest.mark.parametrize(
    ("suffix", "is_conditional"),
    [("unless it has shipped", True), ("only when it is unpaid", True), ("if possible", False)],
)
def test_trailing_condition_is_a_branch_unless_it_is_courtesy(get_note, suffix, is_conditional):
    assert get_note(f"Cancel the order O-30033 {suffix}").workflow[0].conditional == is_conditional


@pytest.mark.parametrize(
    ("task", "part"),
    [
        (OFFBOARD_TASK, "move his accounts to amy.wolf@example.com"),
        (OFFBOARD_TASK, "tell me how many vacation days he has left"),
        ("Cancel the order O-30033", "cancel the subscription S-88121"),
    ],
)
def test_part_without_a_memory_is_uncovered(get_note, task, part):
    note = get_note(f"{task}, and {part}")
    assert note.uncovered == [part]
    assert [step.text for step in note.workflow] == [step.text for step in get_note(task).workflow]


def test_parts_are_served_in_order_with_their_own_values(get_note):
    note = get_note("Reset MFA for jan.roth@example.com and offboard eli.marx@example.com, last day 2027-03-31")
    assert [(step.tool, step.args["email"]) for step in note.workflow[:2]] == [
        ("reset_mfa", "jan.roth@example.com"),
        ("suspend_user", "eli.marx@example.com"),
    ]
