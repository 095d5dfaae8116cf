import json
import os
import shlex
import sys
import time

import pytest
from django.core.management import CommandError

from banks.services import create_key, ensure_bank
from curation import erasure, export
from curation.editing import corrections
from curation.playbooks import versions
from curation.playbooks.splitting import split_by_task
from reuse.models import Improvement
from reuse.notes.playbook_rules import PlaybookRule
from tests.support.llm_server import run_mock_llm
from tests.support.runs import ticket_runs
from tests.support.runs.ticket_runs import READ_FIRST_RULE
from trajectories.models import Trajectory
from trajectories.verdicts import review_queue, rule_sets
from trodden import pipeline


def build_evaluator_command(success_expression):
    """An evaluator command that reports success if `success_expression` is true for the variable `playbook`."""
    script = (
        "import json, sys; request = json.load(sys.stdin); playbook = request['playbook']; print('warming up')\n"
        f"for task in request['tasks']: print(json.dumps({{'id': task['id'], 'success': {success_expression}}}))"
    )
    return shlex.join([sys.executable, "-c", script])


def get_latest_improvement():
    return Improvement.objects.first()


def get_active_rule_texts(bank, scope=""):
    return [rule.text for rule in versions.get_active_version(bank=bank, scope=scope).rules]


def test_result_is_staged_adopted_and_reverted(bank, verify_envelopes, run_bank_command):
    verify_envelopes(ticket_runs.build_run_pairs())
    output = run_bank_command("improve")
    assert f"+ [close_ticket] {READ_FIRST_RULE.text}" in output
    assert "predicts failure, not that agents improve" in output
    assert f"playbook adopt {get_latest_improvement().pk} --bank main" in output
    assert get_active_rule_texts(bank) == []
    assert run_bank_command("playbook", "adopt", get_latest_improvement().pk) == "Version 1 is in force, with 1 rule.\n"
    with pytest.raises(CommandError, match="not staged: it is adopted"):
        run_bank_command("playbook", "adopt", get_latest_improvement().pk)
    assert "Nothing was staged." in run_bank_command("improve")
    run_bank_command("playbook", "restore", 0)
    assert get_active_rule_texts(bank) == []
    run_bank_command("playbook", "restore", 1)
    assert READ_FIRST_RULE.text in run_bank_command("playbook", "show")
    assert [line[0] for line in run_bank_command("playbook", "history").splitlines()] == ["3", "2", "1"]
    assert bank.changes.first().diff == f"+ [close_ticket] {READ_FIRST_RULE.text}"


def test_adoption_fails_after_concurrent_playbook_change(bank, verify_envelopes, run_bank_command, activate_playbook):
    verify_envelopes(ticket_runs.build_run_pairs())
    run_bank_command("improve")
    activate_playbook(PlaybookRule(text="Be brisk."))
    with pytest.raises(CommandError, match="has changed since"):
        run_bank_command("playbook", "adopt", get_latest_improvement().pk)
    assert get_latest_improvement().state == "staged"
    assert "Earlier results scored on it: 1." in run_bank_command("improve")


def test_empty_bank_stages_no_result(run_bank_command):
    assert "Too few tasks to certify anything" in run_bank_command("improve")
    assert json.loads(run_bank_command("improve", "--json"))["state"] == "unchanged"


def test_agent_key_runs_are_ignored_until_approved(bank, verify_envelopes, run_bank_command):
    verify_envelopes([envelope for envelope in ticket_runs.build_run_pairs() if not envelope["outcome"]["success"]])
    verify_envelopes(
        [envelope for envelope in ticket_runs.build_run_pairs() if envelope["outcome"]["success"]],
        create_key(bank=bank, role="agent")[0],
    )
    assert "No edit to propose." in run_bank_command("improve")
    for trajectory in Trajectory.objects.exclude(private_to=None):
        review_queue.approve_run(trajectory=trajectory, author="curator")
    assert READ_FIRST_RULE.text in run_bank_command("improve")


def test_scoped_runs_change_only_that_scopes_playbook(bank, verify_envelopes, run_bank_command):
    verify_envelopes(ticket_runs.build_run_pairs(scope="north"))
    output = run_bank_command("improve")
    assert "Too few tasks" in output
    assert "only with --scope: 'north'" in output
    assert "Too few tasks" in run_bank_command("improve", "--scope", "south")
    run_bank_command("improve", "--scope", "north")
    run_bank_command("playbook", "adopt", get_latest_improvement().pk)
    assert [get_active_rule_texts(bank, scope) for scope in ("north", "south", "")] == [[READ_FIRST_RULE.text], [], []]


def test_result_of_another_bank_cannot_be_adopted(run_bank_command):
    other_result = ensure_bank(name="other").improvements.create(state="staged")
    with pytest.raises(CommandError, match="main has no result"):
        run_bank_command("playbook", "adopt", other_result.pk)


def test_rejected_edit_is_skipped_until_task_count_doubles(verify_envelopes, run_bank_command):
    verify_envelopes(ticket_runs.build_run_pairs())
    assert "rejected: add" in run_bank_command("improve", "--evaluator", build_evaluator_command("True"))
    assert "No edit to propose." in run_bank_command("improve")
    verify_envelopes(ticket_runs.build_run_pairs(numbers=range(60, 120)))
    assert "accepted: add" in run_bank_command("improve")


def test_curator_edits_are_redacted_validated_and_tested(verify_envelopes, run_bank_command, tmp_path):
    verify_envelopes(ticket_runs.build_run_pairs(failed_steps=["get_ticket", "close_ticket"]))
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    edits = [{"add": "Be rude."}, {"add": f"Log in with password={secret}"}, {"add": "Be kind."}]
    (tmp_path / "edits.json").write_text(json.dumps(edits, indent=1), "utf-8-sig", newline="\r\n")
    run_bank_command(
        "improve", "--propose", tmp_path / "edits.json", "--evaluator", build_evaluator_command("'kind' in playbook")
    )
    assert [result.state for result in versions.decode_report(get_latest_improvement()).tried] == [
        "rejected",
        "dropped",
        "accepted",
    ]
    assert secret not in json.dumps(get_latest_improvement().report)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-evaluator", "could not be started"),
        (shlex.join([sys.executable, "-c", "raise SystemExit(3)"]), "exited with status 3"),
        (shlex.join([sys.executable, "-c", ""]), "gave no result for"),
        (build_evaluator_command("'yes'"), "Line 2 of the evaluator's output: Expected `bool`"),
    ],
)
def test_evaluator_error_fails_the_search(verify_envelopes, run_bank_command, command, message):
    verify_envelopes(ticket_runs.build_run_pairs(numbers=range(40)))
    with pytest.raises(CommandError, match=message):
        run_bank_command("improve", "--evaluator", command)
    assert get_latest_improvement().state == "failed"


def test_evaluator_is_killed_on_timeout(verify_envelopes, run_bank_command, tmp_path):
    verify_envelopes(ticket_runs.build_run_pairs(numbers=range(40)))
    command = shlex.join(["sh", "-c", 'echo $$ > "$0"; exec sleep 60', str(tmp_path / "pid")])
    start_time = time.monotonic()
    with pytest.raises(CommandError, match="did not finish within 1 s"):
        run_bank_command("improve", "--evaluator", command, "--timeout", 1)
    assert time.monotonic() - start_time < 50
    with pytest.raises(ProcessLookupError):
        os.getpgid(int((tmp_path / "pid").read_text()))


def test_llm_sees_only_training_runs_and_its_edits_are_tested(verify_envelopes, run_bank_command, settings):
    verify_envelopes(ticket_runs.build_run_pairs(failed_steps=["get_ticket", "close_ticket"]))
    proposals = [("Be kind.", [1, 2]), ("Be quick.", [1, 99]), ("Skip T-70001.", [1, 2]), ("Be slow.", [1, 2])]
    reply = {
        "edits": [{"family": "close_ticket", "add": text, "delete": "", "tasks": tasks} for text, tasks in proposals]
    }
    with run_mock_llm(settings) as llm:
        llm.replies.append(reply)
        output = run_bank_command("improve", "--evaluator", build_evaluator_command("'kind' in playbook"))
    states = [result.state for result in versions.decode_report(get_latest_improvement()).tried]
    assert states == ["accepted", "dropped", "dropped", "rejected"]
    assert "The LLM endpoint answered 500." in output
    training = {case.task for case in split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs())).training}
    assert {task["task"] for task in json.loads(llm.prompts[0])["tasks"]} <= training


def test_user_correction_requires_curator_approval(bank, verify_envelopes, run_bank_command):
    verify_envelopes(
        ticket_runs.build_run_pairs(["close_ticket", ["Please always say goodbye politely."]], ["close_ticket"])
    )
    assert "playbook approve" in run_bank_command("improve")
    assert get_active_rule_texts(bank) == []
    run_bank_command("playbook", "approve", get_latest_improvement().pk, 1)
    assert get_active_rule_texts(bank) == ["Always say goodbye politely."]
    with pytest.raises(CommandError, match="not a suggestion"):
        run_bank_command("playbook", "approve", get_latest_improvement().pk, 2)


def test_check_sends_runs_to_review_and_is_retired_when_not_predictive(
    bank, verify_envelopes, run_bank_command, activate_playbook
):
    activate_playbook(READ_FIRST_RULE)
    assert "(can be enforced)" in run_bank_command("playbook", "show")
    run_bank_command("playbook", "enforce", 1)
    verify_envelopes(ticket_runs.build_harmless_runs())
    assert Trajectory.objects.filter(status="review").count() == 60
    # The rule still helps this agent, so only its check is removed.
    assert "Retires the check" in run_bank_command(
        "improve", "--evaluator", build_evaluator_command("'get_ticket' in playbook")
    )
    run_bank_command("playbook", "adopt", get_latest_improvement().pk)
    assert rule_sets.list_versions(bank=bank).first().rules == []
    assert get_active_rule_texts(bank) == [READ_FIRST_RULE.text]


def test_removing_rule_removes_its_check(bank, run_bank_command, activate_playbook):
    activate_playbook(READ_FIRST_RULE, PlaybookRule(text="Be brisk."))
    run_bank_command("playbook", "enforce", 1)
    with pytest.raises(CommandError, match="can become a check"):
        run_bank_command("playbook", "enforce", 2)
    run_bank_command("playbook", "remove", 1)
    assert [len(rule_set.rules) for rule_set in rule_sets.list_versions(bank=bank)] == [0, 1]


def test_curator_correction_becomes_regression_case(bank, verify_envelopes, run_bank_command):
    verify_envelopes([ticket_runs.build_envelope(900, ["close_ticket"], True)])
    pipeline.drain_queues()
    memories = bank.memories.values_list("pk", flat=True)
    corrections.add_corrections(
        bank=bank, memory_ids=memories, task="Deal with ticket T-70900.", scope="", author="curator"
    )
    verify_envelopes(ticket_runs.build_run_pairs())
    assert "It loses on 1 of the curators' regression cases." in run_bank_command("improve")


def test_erasure_and_export_include_playbooks(bank, verify_envelopes, run_bank_command, activate_playbook, tmp_path):
    activate_playbook(PlaybookRule(text="Ask Zorblat first."))
    verify_envelopes(ticket_runs.build_run_pairs(numbers=range(40)))
    run_bank_command("improve")
    target = erasure.Target(value="Zorblat")
    erasure.forget_target(
        bank=bank, target=target, author="", token=erasure.preview_erasure(bank=bank, target=target).token
    )
    with (tmp_path / "bank.jsonl").open("wb") as file:
        export.export_bank(bank=bank, output=file)
    assert b"Zorblat" not in (tmp_path / "bank.jsonl").read_bytes()
    copy = ensure_bank(name="copy")
    export.restore_export(bank=copy, path=tmp_path / "bank.jsonl", author="")
    assert versions.adopt_result(improvement=copy.improvements.get(), author="").rules[-1].text == READ_FIRST_RULE.text
