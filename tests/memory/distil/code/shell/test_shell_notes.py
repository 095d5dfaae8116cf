import pytest

from memory.distil import distil_run
from memory.distil.code.embedded_code import template_embedded_code
from memory.distil.code.quoting import fill_template
from memory.distil.origins import ValueTracer
from memory.distil.procedure_builder import ProcedureBuilder
from tests.support.runs import shell_runs
from trajectories.run import Call, Run


def distil_commands(task, *commands):
    run = Run(format="test", task=task, steps=[Call("shell", {"command": command}, "") for command in commands])
    return [step.args["command"] for procedure in distil_run(run).procedures for step in procedure.steps]


def test_release_note_has_new_version_and_omits_source_diff(tmp_path, recall_note):
    note = recall_note(
        "Release version 2.0.1 of the package.", shell_runs.record_release_run(tmp_path / "ana", "1.4.0")
    )
    assert [step.tool for step in note.workflow] == ["Edit", "bash", "bash"]
    assert "git tag -a v2.0.1" in note.text
    assert not any(
        source_value in note.text for source_value in ("1.4.0", "0.0.1", str(tmp_path), "git log", "done with")
    )


def test_file_path_becomes_constant_when_independent_runs_agree(tmp_path, recall_note):
    runs = [
        shell_runs.record_release_run(tmp_path / name, version) for name, version in [("ana", "1.4.0"), ("bo", "1.5.2")]
    ]
    note = recall_note("Release version 2.0.1 of the package.", *runs)
    assert note.workflow[0].args["file_path"] == "pyproject.toml"


def test_filled_commands_execute_new_task(tmp_path):
    (procedure,) = distil_run(shell_runs.record_archive_run(tmp_path / "ana", "logs/spring")).procedures
    values = {"out": "kept", "name": "all", "path": "it's here"}
    shell = shell_runs.RecordingShell(tmp_path / "bo", "", {"it's here/b.txt": "b"})
    for step in procedure.steps:
        shell(fill_template(step.args["command"], values, step.language))
    assert shell("ls; tar -tzf kept/all.tar.gz").splitlines() == ["kept", "it's here/", "it's here/b.txt"]


def test_sql_in_script_keeps_joins_and_binds_new_value(tmp_path, recall_note):
    note = recall_note(
        "What is the total of the orders of customers in Porto?",
        shell_runs.record_sql_query_run(tmp_path / "ana", "Lisbon"),
    )
    assert "JOIN customers c ON c.id = o.buyer_id WHERE c.city = 'Porto'" in note.text
    assert "lisbon" not in note.text.lower()


def test_read_edit_test_cycle_yields_hint_candidates_and_no_procedure(tmp_path):
    distilled = distil_run(shell_runs.record_bug_fix_run(tmp_path / "ana", "cart", "add_tax"))
    assert not distilled.procedures
    assert "Changes are checked with `PYTHONPATH=src python -m pytest -q …`." in [
        candidate.text for candidate in distilled.hint_candidates
    ]


@pytest.mark.parametrize(
    ("task", "commands", "expected"),
    [
        (
            "Delete the branch fix/login-42.",
            ["git branch", "git push origin --delete fix/login-42  # gone"],
            ["git push origin --delete {{path}}"],
        ),
        (
            "How many lines of app.log mention E4021?",
            ["ls", "grep E4021 app.log | sort | wc -l"],
            ["grep {{pattern}} {{path}} | sort | wc -l"],
        ),
        (
            "Mark order 48213 as shipped in shop.db.",
            [
                "sqlite3 shop.db .tables",
                "sqlite3 shop.db <<SQL\nUPDATE orders SET state = 'shipped' WHERE id = 48213;\nSQL",
            ],
            ["""sqlite3 {{database}} <<< "UPDATE orders SET state = '{{state}}' WHERE id = {{id}};\""""],
        ),
        (
            "Invite ana@example.org.",
            ["""curl -X POST https://hub.example/api/invites -d '{"email": "ana@example.org"}'"""],
            ["""curl -X POST 'https://{{host}}/api/invites' -d '{"email": "{{email}}"}'"""],
        ),
        (
            "Restart the web-01 server.",
            [["bash", "-lc", "cd /home/ana && docker restart web-01"]],
            ["docker restart {{name}}"],
        ),
    ],
)
def test_commands_become_templates(task, commands, expected):
    assert distil_commands(task, *commands) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("query", "SELECT name FROM users WHERE id = 48213 -- hers", "SELECT name FROM users WHERE id = {{id}}"),
        ("url", "https://hub.example/users/48213?tab=keys", "https://{{host}}/users/{{user}}?tab={{tab}}"),
        ("cmd", "userctl lock 48213", "userctl lock {{name}}"),
        ("body", "Select the kettle from the shop", None),
        ("user", 48213, None),
    ],
)
def test_code_embedded_in_api_argument_is_templated(name, value, expected):
    run = Run(format="test", task="Look at user 48213.", steps=[Call("admin", {name: value})])
    assert template_embedded_code(ProcedureBuilder(run, ValueTracer(run)), value, 1, name) == expected


@pytest.mark.parametrize(
    "call",
    [
        Call("send_command", {"device_id": "lamp-4821", "command": "turn on"}, "ok"),
        Call("create_file", {"path": "notes/plan.txt", "content": "Buy milk"}, "ok"),
    ],
)
def test_api_tool_with_command_or_path_parameter_keeps_all_arguments(call):
    (procedure,) = distil_run(Run(format="test", task="Do it.", steps=[call])).procedures
    assert procedure.steps[0].args.keys() == call.args.keys()
