"""A run past a limit of the compiler gives a complete procedure or none."""

from itertools import permutations

import pytest

from memory.distil import distil_run, limits, origins, result_fields
from memory.distil.code.call_detection import MAX_CODE_LENGTH
from tests.support.runs.run_builders import build_call, build_page, build_run

TASK = "Set up the account C-48213"
_NOUNS = ["order", "user", "item", "cart", "page", "note", "file", "plan", "team", "invoice", "report", "label"]
NAMES = [f"{first}_{second}" for first, second in permutations(_NOUNS, 2)]


def distil_calls(*steps, task=TASK, **fields):
    return distil_run(build_run("old", task, *steps, **fields))


def distil_steps(*steps, **fields):
    result = distil_calls(*steps, **fields)
    assert not result.refusal
    return result.procedures[0].steps


def get_refusal(*steps, **fields):
    result = distil_calls(*steps, **fields)
    assert not result.procedures
    return result.refusal


def build_writes(count):
    return [build_call(f"create_{name}", "ok", account="C-48213") for name in NAMES[:count]]


def build_commands(*commands):
    return [build_call("bash", "", command=command) for command in commands]


@pytest.mark.parametrize("count", [45, limits.MAX_STEPS])
def test_procedure_has_every_write(count):
    writes = build_writes(count)
    assert [step.tool for step in distil_steps(*writes)] == [call.tool for call in writes]


def test_run_with_too_many_writes_is_refused():
    assert "more than 100 steps" in get_refusal(*build_writes(limits.MAX_STEPS + 1))


def test_write_after_a_hundred_other_tools_is_kept():
    reads = [build_call(f"get_{name}", "{}") for name in NAMES]
    assert distil_steps(*reads, build_call("close_account", "ok", account="C-48213"))[-1].tool == "close_account"


def test_different_write_in_the_middle_of_a_loop_is_kept():
    writes = [build_call("update_row", "ok", row=f"R-{index}77") for index in range(60)]
    writes[30] = build_call("update_row", "ok", row="R-1", locked=True, reason="audit")
    assert [sorted(step.args) for step in distil_steps(*writes)] == [["row"], ["locked", "reason", "row"]]


def test_read_in_the_middle_of_a_loop_gives_the_origin_and_the_condition():
    reads = [
        build_call("get_order", {"parcel_id": f"P-{index}55", "status": "pending"}, order=f"O-{index}77")
        for index in range(60)
    ]
    procedure = distil_calls(*reads, build_call("cancel_parcel", "ok", parcel_id="P-3055")).procedures[0]
    assert (procedure.slots[-1].origin.step, procedure.slots[-1].origin.path) == (procedure.steps[0].id, "parcel_id")


def test_dialogue_keeps_every_write_tool():
    procedures = distil_calls("Yes, go ahead.", *build_writes(15)).procedures
    assert len({step.tool for procedure in procedures for step in procedure.effects}) == 15


def test_every_item_of_a_long_list_is_a_source_value():
    ids = [f"I-{index}77" for index in range(5_000)]
    assert "i-499977" in distil_calls(build_call("delete_items", "ok", ids=ids)).used_values


def test_condition_comes_from_the_end_of_a_long_result(monkeypatch):
    orders = [{"id": f"O-{index}77", "status": "pending"} for index in range(4_000)]
    calls = build_call("list_orders", orders), build_call("cancel_order", "ok", id="O-399977")
    assert [condition.value for condition in distil_calls(*calls).procedures[0].conditions] == ["pending"]
    monkeypatch.setattr(result_fields, "MAX_FIELDS", 5_000)
    assert "step 2 is too large" in get_refusal(*calls)


def test_value_at_the_end_of_a_long_task_has_its_own_context():
    task = "Our shop sells many kinds of tea. " * 100 + "Close the account C-48213 today."
    slot = distil_calls(build_call("close_account", "ok", account="C-48213"), task=task).procedures[0].slots[0]
    assert (slot.value_context.before[-1], slot.value_context.after) == ("account", ("today",))


def test_long_code_is_compiled():
    backup = build_call("python", "ok", code="# padding\n" * 4_000 + "apis.store.create_backup(account='C-48213')")
    delete = build_call("python", "ok", code="apis.store.delete_account(account='C-48213')")
    assert [step.calls.rpartition(".")[2] for step in distil_steps(backup, delete)] == [
        "create_backup",
        "delete_account",
    ]


@pytest.mark.parametrize(
    ("tool", "parameter", "first", "second", "expected"),
    [
        ("python", "code", "#" * MAX_CODE_LENGTH + "\napi.create_backup()", "api.delete_all()", "200,000 characters"),
        ("run", "input", "#" * MAX_CODE_LENGTH + "\napi.create_backup()", "api.delete_all()", "200,000 characters"),
        ("python", "code", "api.create_backup(; )", "api.delete_all()", "cannot be parsed"),
        ("python", "code", "api.create_backup(" + "1+" * 100 + "1)", "api.delete_all()", "cannot be parsed"),
        ("bash", "command", "cp -r data (backup", "rm -r data", "cannot be parsed"),
        ("bash", "command", "ls a\n" * 5_000 + "cp -r data backup", "rm -r data", "cannot be parsed"),
    ],
    ids=["long", "long input", "syntax", "depth", "shell syntax", "shell budget"],
)
def test_unparsed_code_refuses_the_procedure(tool, parameter, first, second, expected):
    refusal = get_refusal(*(build_call(tool, "ok", **{parameter: code}) for code in (first, second)))
    assert "step 2" in refusal
    assert expected in refusal


def test_failed_syntax_error_and_long_document_do_not_refuse():
    failure = build_call("python", "SyntaxError: invalid syntax", code="api.create_backup(; )")
    assert distil_steps(failure, build_call("python", "ok", code="api.delete_all()"))
    assert distil_steps(build_call("create_summary", "ok", input="word " * MAX_CODE_LENGTH))


def test_shell_procedure_has_every_write():
    script = "ls\n" * 50 + "cp -r data backup"
    commands = [*["ls"] * 400, script, *(f"tool{index} push" for index in range(12)), *["ls"] * 400, "rm -r data"]
    steps = distil_steps(*build_commands(*commands))
    assert len(steps) == 14
    assert steps[0].args["command"].startswith("cp -r")


def test_procedure_has_every_edited_file():
    edits = [build_call("Edit", "ok", file_path=f"src/{noun}.py", new_string="pass") for noun in _NOUNS]
    assert len(distil_steps(*edits, *build_commands("pytest"))) == len(edits) + 1


def test_code_procedure_has_every_api_write():
    assert len(distil_steps(*build_commands("rm -r cache"), *build_writes(9))) == 10


def test_run_that_edits_files_keeps_its_python_and_api_writes():
    steps = distil_steps(
        build_call("Edit", "ok", file_path="src/order.py", new_string="pass"),
        build_call("python", "ok", code="api.create_backup()"),
        *build_writes(1),
        *build_commands("rm -r data"),
    )
    assert [step.tool for step in steps] == ["Edit", "python", "create_order_user", "bash"]


def test_command_that_stands_for_several_is_a_loop():
    steps = distil_steps(*build_commands("cp a.db old", "cp b.db old", "rm a.db", "rm a.db"))
    assert [bool(step.loop) for step in steps] == [True, False]


def test_condensed_code_repeats_a_write():
    cells = ["rows = api.get_rows()\napi.create_backup(rows)"]
    cells += [f"api.delete_{name}_permanently_from_the_primary_store(rows)" for name in NAMES[:30]]
    cells += ["remaining = api.get_rows()\napi.create_backup(remaining)"]
    steps = distil_steps(*(build_call("python", "ok", code=code) for code in cells))
    assert "api.create_backup(rows2)" in steps[-1].args["code"]


def test_write_at_the_end_of_a_long_browser_run_is_kept():
    controls = "[20] link 'Next'", "[21] button 'Save'"
    clicks = [build_call("click", build_page(f"p{index}", *controls), bid="20") for index in range(400)]
    save = build_call("click", build_page("done"), bid="21")
    assert distil_steps(*clicks, save, observation=build_page("start", *controls))[-1].role == "effect"


def test_call_with_too_many_values_is_refused():
    arguments = {f"a_b_c_d_{name}_{other}": f"{name} {other}" for name in NAMES for other in NAMES[:80]}
    assert "1,000 arguments" in get_refusal(build_call("update_account", "ok", **arguments))
    records = {name: {"name": f"{name} 1", "id": f"{name} 2"} for name in list(arguments)[:600]}
    assert "1,000 distinct values" in get_refusal(build_call("update_account", "ok", **records))


def test_tracing_searches_a_linear_number_of_results(monkeypatch):
    searches, locate_value = [], origins._locate_value
    monkeypatch.setattr(origins, "_locate_value", lambda *args: searches.append(1) or locate_value(*args))
    calls = [
        call
        for index in range(1_000)
        for call in (
            build_call("get_order", {"item": f"I-{index}9"}, order=f"O-{index}7"),
            build_call("cancel_item", "ok", item=f"I-{index}9"),
        )
    ]
    assert [step.tool for step in distil_steps(*calls)] == ["get_order", "cancel_item"]
    assert len(searches) < 10 * len(calls)


def test_run_past_the_work_budget_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "_MAX_WORK", 100_000)
    assert "too many values to trace" in get_refusal(*build_writes(20))
