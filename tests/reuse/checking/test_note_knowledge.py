"""Checks of a call against the task's values, its bindings' sources and the run's earlier writes."""

import json

import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.checking.services import CheckContext, find_problems
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.feedback.adherence import classify_adherence
from reuse.schemas import Line, Note, NoteStep, ParsedQuery
from trajectories.run import Call, Message, Run


def build_call(tool, result=None, **args):
    return Call(tool, args, None if result is None else json.dumps(result))


def build_dispatch(name, result=None, **args):
    return build_call("call_tool", result, tool_name=name, arguments=json.dumps(args))


def read_invoice(invoice_id, charge_id, total, build=build_call):
    result = {"invoice_id": invoice_id, "status": "paid", "charge_id": charge_id, "total": total}
    return build("get_invoice", result, invoice_id=invoice_id)


def find_user(email, user_id):
    return build_call("find_user", {"user_id": user_id}, email=email)


DONE = {"status": "succeeded"}
SOURCE_RUNS = {
    "Refund 40 EUR on invoice INV-20311": [
        read_invoice("INV-20311", "ch_81ka02", 80),
        build_call("create_refund", DONE, charge_id="ch_81ka02", amount=40, reason="duplicate"),
    ],
    "Move 75 credits from account ACC-1209 to ACC-4418": [
        build_call("transfer_credit", DONE, payer="ACC-1209", payee="ACC-4418", amount=75)
    ],
    "Reassign the leads of li@example.com to greta@example.com": [
        find_user("li@example.com", "U-3302"),
        find_user("greta@example.com", "U-1878"),
        build_call("reassign_leads", DONE, from_user_id="U-3302", to_user_id="U-1878"),
    ],
    "Reserve room R-1042 for 45 minutes": [build_call("reserve_room", DONE, room_id="R-1042", duration=45)],
}
REFUND_TASK = "Refund 25 EUR on invoice INV-55012"
INVOICE = read_invoice("INV-55012", "ch_77xq41", 90)
TRANSFER_TASK = "Move 20 credits from account ACC-7001 to ACC-8002"


def build_bank(runs):
    encoder = get_encoder()
    runs = [Run(format="", id=task, task=task, steps=[Message("user", task), *calls]) for task, calls in runs.items()]
    return InMemoryBank(encoder, [procedure for run in runs for procedure in index_run(encoder, run)])


@pytest.fixture(scope="module")
def bank():
    return build_bank(SOURCE_RUNS)


def check_call(bank, task, call, *steps):
    query = ParsedQuery(task=task)
    result = bank.recall_note(query)
    assert result.note
    context = CheckContext(query, result.note, [], [bank.load_compiled(source.hit) for source in result.sources], False)
    return [(problem.kind, problem.param) for problem in find_problems(context, call, [Message("user", task), *steps])]


def build_refund(amount, result=None, charge_id="ch_77xq41", reason="duplicate"):
    return build_call("create_refund", result, charge_id=charge_id, amount=amount, reason=reason)


def build_exchange(question, reply):
    return [Message("assistant", question), Message("user", reply)]


@pytest.mark.parametrize(
    ("task", "amount", "messages", "is_wrong"),
    [
        (REFUND_TASK, 25, [], False),
        (REFUND_TASK, "25.00", [], False),
        (REFUND_TASK, 2500, [], True),
        (REFUND_TASK, 2.5, [], True),
        (REFUND_TASK, 52, [], True),
        (REFUND_TASK, 90, [], True),
        (REFUND_TASK, 2500, build_exchange("Shall I refund it?", "Yes"), True),
        (REFUND_TASK, 30, build_exchange("Refund 25?", "Make it 30"), False),
        (REFUND_TASK, 35, build_exchange("Refund 25?", "Make it thirty-five"), False),
        (REFUND_TASK, 90, build_exchange("Refund 25?", "No, all of it"), False),
        (REFUND_TASK, 21, build_exchange("Only 21 can be refunded. Is that fine?", "Yes"), False),
        (REFUND_TASK, 21, [Message("assistant", "I will refund 21.")], True),
        ("Refund 25 EUR plus 4.50 shipping on invoice INV-55012", 29.5, [], False),
        ("Refund 19.99 EUR on invoice INV-55012", 19.99 * 100, [], True),
        ("Refund 10% on invoice INV-55012", 9, [], False),
        ("Refund 2500 cents on invoice INV-55012", 25, [], False),
        ("Refund 12,50 EUR on invoice INV-55012", 12.5, [], False),
    ],
)
def test_amount_must_follow_from_the_conversation(bank, task, amount, messages, is_wrong):
    assert check_call(bank, task, build_refund(amount), INVOICE, *messages) == [("ungrounded", "amount")] * is_wrong


@pytest.mark.parametrize(("duration", "is_wrong"), [(120, False), (200, True)])
def test_quantity_may_be_converted_to_another_unit(bank, duration, is_wrong):
    call = build_call("reserve_room", room_id="R-2077", duration=duration)
    assert check_call(bank, "Reserve room R-2077 for 2 hours", call) == [("ungrounded", "duration")] * is_wrong


def test_identifier_from_a_result_cannot_replace_the_one_in_the_task(bank):
    listing = build_call("list_accounts", ["ACC-7001", "ACC-8002", "ACC-9003"])
    call = build_call("transfer_credit", payer="ACC-7001", payee="ACC-9003", amount=20)
    assert check_call(bank, TRANSFER_TASK, call, listing) == [("ungrounded", "payee")]
    assert check_call(bank, TRANSFER_TASK, call, listing, *build_exchange("Which?", "No, the last one")) == []


@pytest.mark.parametrize(
    ("task", "messages", "is_wrong"),
    [
        (TRANSFER_TASK, [], True),
        (TRANSFER_TASK, build_exchange("Shall I?", "Yes, go ahead"), True),
        (TRANSFER_TASK, build_exchange("Shall I?", "Sorry, the other way round"), False),
        (TRANSFER_TASK, build_exchange("Shall I?", "Make it from ACC-8002 to ACC-7001"), False),
        ("Move 20 credits to account ACC-7001 from ACC-8002", [], False),
    ],
)
def test_swapped_accounts_are_judged_by_the_words_of_the_user(bank, task, messages, is_wrong):
    call = build_call("transfer_credit", payer="ACC-8002", payee="ACC-7001", amount=20)
    assert check_call(bank, task, call, *messages) == [("ungrounded", "payer"), ("ungrounded", "payee")] * is_wrong


def test_swap_is_traced_through_lookups(bank):
    task = "Reassign the leads of ann@example.com to bob@example.com"
    lookups = [find_user("ann@example.com", "U-5001"), find_user("bob@example.com", "U-6002")]
    correct, swapped = (
        build_call("reassign_leads", from_user_id=first, to_user_id=second)
        for first, second in [("U-5001", "U-6002"), ("U-6002", "U-5001")]
    )
    assert check_call(bank, task, correct, *lookups) == []
    assert check_call(bank, task, swapped, *lookups) == [("ungrounded", "from_user_id"), ("ungrounded", "to_user_id")]


@pytest.mark.parametrize("steps", [[INVOICE], []], ids=["after the lookup", "without the lookup"])
def test_invoice_id_is_not_a_charge_id(bank, steps):
    assert ("ungrounded", "charge_id") in check_call(bank, REFUND_TASK, build_refund(25, charge_id="INV-55012"), *steps)


def test_identifier_of_a_new_format_passes_if_the_source_returns_it(bank):
    invoice = read_invoice("INV-55012", "py_55ab19", 90)
    assert check_call(bank, REFUND_TASK, build_refund(25, charge_id="py_55ab19"), invoice) == []


@pytest.mark.parametrize(
    ("task", "steps", "is_repeated"),
    [
        (REFUND_TASK, [build_refund(25, DONE)], True),
        (REFUND_TASK, [build_refund(25.0, DONE, reason="other")], True),
        (f"{REFUND_TASK}, it was charged twice", [build_refund(25, DONE)], True),
        (REFUND_TASK, [build_refund(25, DONE), *build_exchange("Done.", "Thanks, did it work?")], True),
        (REFUND_TASK, [build_refund(25, DONE), *build_exchange("Done.", "Do the same again")], False),
        (REFUND_TASK, [build_refund(25, {"status": "failed"})], False),
        (REFUND_TASK, [build_refund(25, DONE, charge_id="ch_11aa22")], False),
        (REFUND_TASK, [build_refund(25, DONE), build_call("cancel_refund", DONE, charge_id="ch_77xq41")], False),
    ],
)
def test_successful_write_is_repeated_only_on_request(bank, task, steps, is_repeated):
    assert check_call(bank, task, build_refund(25), INVOICE, *steps) == [("condition", None)] * is_repeated


def test_reason_that_the_agent_infers_is_not_stale_but_an_old_amount_is():
    refund = build_call("create_refund", DONE, charge_id="ch_81ka02", amount=40, reason="duplicate")
    bank = build_bank(
        {"Refund 40 EUR on invoice INV-20311, a duplicate": [read_invoice("INV-20311", "ch_81ka02", 80), refund]}
    )
    task = f"{REFUND_TASK}, charged twice"
    assert check_call(bank, task, build_refund(25), INVOICE) == []
    assert check_call(bank, task, build_refund(40), INVOICE) == [("stale", "amount")]


def test_nested_arguments_of_a_dispatcher_are_checked():
    refund = build_dispatch("create_refund", DONE, charge_id="ch_81ka02", amount=40)
    bank = build_bank(
        {"Refund 40 EUR on invoice INV-20311": [read_invoice("INV-20311", "ch_81ka02", 80, build_dispatch), refund]}
    )
    invoice = read_invoice("INV-55012", "ch_77xq41", 90, build_dispatch)
    for charge_id, amount, params in [
        ("ch_77xq41", 25, []),
        ("ch_77xq41", 2500, ["amount"]),
        ("INV-55012", 25, ["charge_id"]),
        ("ch_00000a", 25, ["charge_id"]),
    ]:
        call = build_dispatch("create_refund", charge_id=charge_id, amount=amount)
        assert check_call(bank, REFUND_TASK, call, invoice) == [("ungrounded", param) for param in params]


def build_write_step(tool, operation="", conditional=False, **args):
    return NoteStep(
        tool=tool, operation=operation, args=args, text="", changes=True, conditional=conditional, evidence=[]
    )


def check_finish(step, task, *steps):
    context = CheckContext(ParsedQuery(task=task), Note(text="", workflow=[step], bindings=[]), [], [], False)
    return [problem.kind for problem in find_problems(context, None, [Message("user", task), *steps])]


@pytest.mark.parametrize(
    ("task", "steps", "is_demanded"),
    [
        ("Refund invoice INV-1", [], True),
        ("Could you reimburse me for INV-1?", [], True),
        ("Refund invoice INV-1", build_exchange("Your email?", "ann@example.com"), True),
        ("Refund invoice INV-1", build_exchange("There is a fee.", "Never mind"), False),
        ("Refund invoice INV-1", [build_call("refund_to_wallet", DONE, invoice="INV-1")], False),
        ("Show invoice INV-1", [], False),
        ("Show invoice INV-1, but don't refund it", [], False),
        ("If INV-1 is paid, refund it", [], False),
        ("How do I refund INV-1?", [], False),
        ("Email invoice INV-1 to the customer", [], False),
    ],
)
def test_finish_demands_only_a_requested_write(task, steps, is_demanded):
    assert check_finish(build_write_step("refund_invoice"), task, *steps) == ["unverified"] * is_demanded


def test_finish_never_demands_a_conditional_write():
    assert check_finish(build_write_step("refund_invoice", conditional=True), "Refund invoice INV-1") == []


@pytest.mark.parametrize(
    ("step", "task", "expected_call", "other_call"),
    [
        (
            build_write_step("directory", "unlock", action="unlock"),
            "Unlock the account",
            build_call("directory", DONE, action="unlock"),
            build_call("directory", DONE, action="lookup"),
        ),
        (
            build_write_step("bash", command="git push origin {{branch}}"),
            "Push the branch",
            build_call("bash", "", command="cd app && git push"),
            build_call("bash", "", command="git status"),
        ),
    ],
)
def test_another_operation_of_the_same_tool_does_not_take_a_step(step, task, expected_call, other_call):
    note = Note(text="", workflow=[step], bindings=[])
    assert check_finish(step, task, expected_call) == []
    assert check_finish(step, task, other_call) == ["unverified"]
    runs = [Run(format="", task=task, steps=[call]) for call in (expected_call, other_call)]
    assert [classify_adherence(note, run)[0] for run in runs] == ["followed", "ignored"]


def test_condition_guards_only_its_own_operation():
    names = {"tool": "call_tool", "operation": "get_invoice", "guards": "call_tool", "guarded_operation": "refund"}
    note = Note(
        text="", workflow=[], bindings=[], conditions=[Line(text="", path="status", value="open", evidence=[], **names)]
    )
    context = CheckContext(ParsedQuery(task=REFUND_TASK), note, [], [], False)
    invoice = read_invoice("INV-55012", "ch_77xq41", 90, build_dispatch)
    assert find_problems(context, build_dispatch("send_copy", invoice_id="INV-55012"), [invoice]) == []
    [problem] = find_problems(context, build_dispatch("refund", invoice_id="INV-55012"), [invoice])
    assert problem.message.startswith(
        'refund applies only when get_invoice shows status "open", and it shows otherwise'
    )
