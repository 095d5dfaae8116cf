"""Everything that fixtures/v1/write_fixtures.py stored survives an upgrade.

Memory ids and stored structures may change, so memories are located by their tools, runs and recall answers.
"""

import json

import httpx
import pytest

REFUND_TASK = "Refund order A-55120 of max@example.com."
CORRECTED_TASK = "Refund the shipping fee of order A-77712 of zoe@example.com."
FORGOTTEN_EMAIL = "ottoline.quillfeather@example.com"
PLAYBOOK_RULE = "Call get_ticket before close_ticket."


def get_memories(upgraded_server, tool):
    """Return the memories that use `tool`, in descending order of run count."""
    return [upgraded_server.get(f"memories/{row['id']}") for row in upgraded_server.get(f"memories?tool={tool}")]


def recall_task(upgraded_server, task, key="curator", **query):
    return upgraded_server.post("recall", {"task": task, **query}, key)


def get_hint_texts(answer):
    return [hint["text"] for hint in (answer["note"] or answer)["hints"]]


def test_runs_keep_their_statuses(upgraded_server):
    assert upgraded_server.get("bank")["trajectories"] == {
        "pending": 0,
        "verified": 58,
        "review": 2,
        "failed": 40,
        "rejected": 1,
    }
    expected = {
        "ship_parcel-1": "verified",
        "ship_parcel-2": "rejected",
        "ship_parcel-3": "review",
        "ticket-0-failed": "failed",
        # Unprocessed when the fixtures were written.
        "pause_plan-4": "verified",
    }
    assert {run_id: upgraded_server.get(f"trajectories/{run_id}")["status"] for run_id in expected} == expected
    assert "Checked." in str(upgraded_server.get("trajectories/ship_parcel-2")["reasons"])
    assert "The ledger agrees." in str(upgraded_server.get("trajectories/refund-4")["reasons"])
    assert upgraded_server.get("trajectories/refund-1")["steps"][-1]["text"] == "Done."
    assert "ship_parcel-3" in [run["id"] for run in upgraded_server.get("review")["runs"]]


def test_recall_serves_the_edited_note(upgraded_server):
    note = recall_task(upgraded_server, REFUND_TASK)["note"]
    assert [step["tool"] for step in note["workflow"]] == ["find_customer", "get_order", "refund_payment"]
    for expected in ("Send money back", "only to the original card", "Never refund twice.", "max@example.com"):
        assert expected in note["text"]


def test_merged_runs_share_one_pinned_memory(upgraded_server):
    (memory,) = get_memories(upgraded_server, "refund_payment")
    # refund-1 to refund-5, and quick-1.
    assert (memory["runs"], memory["pinned"], memory["outline"]["title"]) == (6, True, "Send money back")


def test_a_split_run_keeps_its_own_memory(upgraded_server):
    original, split = get_memories(upgraded_server, "pause_plan")
    assert (original["runs"], split["runs"]) == (3, 1)
    assert split["outline"]["title"] == "Pause a legacy plan" != original["outline"]["title"]


def test_a_correction_still_declines_its_task(upgraded_server):
    assert get_memories(upgraded_server, "refund_payment")[0]["outline"]["not_for"] == [CORRECTED_TASK]
    answer = recall_task(upgraded_server, CORRECTED_TASK)
    assert (answer["note"], answer["reason"]) == (None, "corrected")


@pytest.mark.parametrize(
    ("tool", "task", "state", "reason"),
    [
        ("void_invoice", "Void invoice V-8841.", "archived", ""),
        ("send_fax", "Fax the contract S-8841.", "stale", "retired"),
        ("delete_project", "Delete project D-8841.", "held", "new change"),
    ],
)
def test_inactive_memories_are_not_served(upgraded_server, tool, task, state, reason):
    assert [(memory["state"], memory["reason"]) for memory in get_memories(upgraded_server, tool)] == [(state, reason)]
    assert tool not in json.dumps(recall_task(upgraded_server, task)["note"])


def test_outcome_counts_are_preserved(upgraded_server):
    source = recall_task(upgraded_server, REFUND_TASK)["sources"][0]
    # The posterior mean after three successes and one failure.
    assert (source["probation"], source["record"]) == (False, round(5 / 7, 3))
    assert upgraded_server.execute_sql("SELECT sum(successes), sum(failures), sum(runs) FROM reuse_total") == [
        (3, 1, 1)
    ]


def test_the_playbook_is_served(upgraded_server):
    assert PLAYBOOK_RULE in get_hint_texts(recall_task(upgraded_server, "Deal with ticket T-88410.", scope="helpdesk"))
    assert "The final test confirms the gain." in upgraded_server.run_command("playbook", "result", 1, "--bank", "shop")


def test_hints_of_coding_runs_are_served(upgraded_server):
    answer = recall_task(upgraded_server, "Fix round_price, which drops the cents.", scope="repository")
    assert any("PYTHONPATH=src python -m pytest" in text for text in get_hint_texts(answer))


def test_a_scoped_memory_serves_only_its_scope(upgraded_server):
    assert recall_task(upgraded_server, "Unlock door U-8841.", scope="acme")["note"]["workflow"][0]["args"] == {
        "id": "U-8841"
    }
    assert recall_task(upgraded_server, "Unlock door U-8841.")["note"] is None


def test_a_private_memory_serves_only_its_agent_key(upgraded_server):
    task = "Book meeting room B-8841."
    assert [memory["runs"] for memory in get_memories(upgraded_server, "book_room")] == [1]
    assert recall_task(upgraded_server, task)["note"] is None
    if upgraded_server.source != "export":
        assert recall_task(upgraded_server, task, key="agent")["note"]["workflow"][0]["tool"] == "book_room"


def test_rules_and_policies_are_active(upgraded_server):
    assert upgraded_server.get("rules")["rules"] == [{"check": "never", "name": "No wipes", "tool": "wipe"}]
    assert upgraded_server.get("review/policy") == {"hold_new_changes": True}
    assert upgraded_server.execute_sql("SELECT name, unused_days FROM curation_policy") == [("Idle", 90)]
    assert upgraded_server.execute_sql("SELECT control_share, shadow FROM reuse_trial") == [(0, False)]


def test_keys_keep_their_roles_and_revocation(upgraded_server):
    statuses = {
        key: upgraded_server.request("GET", "changes", key=key).status_code for key in ("agent", "harness", "revoked")
    }
    expected = 401 if upgraded_server.source == "export" else 403
    assert statuses == {"agent": expected, "harness": expected, "revoked": 401}


def test_installation_data_is_kept_except_by_an_export(upgraded_server):
    is_full_copy = upgraded_server.source != "export"
    recall_outcome = upgraded_server.request(
        "POST", f"recalls/{upgraded_server.manifest['recall_id']}/outcome", {"success": True}
    )
    assert recall_outcome.status_code == (200 if is_full_copy else 404)
    for table in ("banks_member", "trajectories_webhook", "trajectories_storedspan", "reuse_objection"):
        assert upgraded_server.execute_sql(f"SELECT count(*) FROM {table}") == [(1 if is_full_copy else 0,)], table
    with httpx.Client(base_url=upgraded_server.url, trust_env=False, follow_redirects=True, timeout=60) as browser:
        token = browser.get("/sign-in").cookies["trodden_csrf"]
        form = {"username": "ann", "password": upgraded_server.manifest["password"], "csrfmiddlewaretoken": token}
        page = browser.post("/sign-in", data=form).raise_for_status()
    assert ("/shop/" in page.url.path) is is_full_copy


def test_the_audit_log_is_complete_and_can_be_reverted(upgraded_server):
    changes = [change for change in reversed(upgraded_server.get("changes")) if change["act"] != "import"]
    assert [change["act"] for change in changes] == [
        *("policy", "forget", "merge", "edit", "pin", "edit"),
        *("split", "edit", "archive", "archive", "revert", "policy"),
    ]
    (merge,) = (change for change in changes if change["act"] == "merge")
    upgraded_server.post(f"changes/{merge['id']}/revert")
    target, source = get_memories(upgraded_server, "refund_payment")
    assert (target["runs"], source["runs"]) == (5, 1)
    # Merged again, for the tests that share this server.
    body = {"seen": source["version"], "into": target["id"], "seen_into": target["version"]}
    upgraded_server.post(f"memories/{source['id']}/merge", body)


def test_older_edits_states_and_splits_can_be_reverted(upgraded_server):
    changes = list(reversed(upgraded_server.get("changes")))
    edit, archive, split = (next(row for row in changes if row["act"] == act) for act in ("edit", "archive", "split"))
    edit_revert, archive_revert = (upgraded_server.post(f"changes/{row['id']}/revert") for row in (edit, archive))
    assert "+ Step: get_limits(" in edit_revert["diff"]
    assert "original card" not in recall_task(upgraded_server, REFUND_TASK)["note"]["text"]
    assert get_memories(upgraded_server, "void_invoice")[0]["state"] == "active"
    # Restored, for the tests that share this server.
    for change in (edit_revert, archive_revert):
        upgraded_server.post(f"changes/{change['id']}/revert")
    test_recall_serves_the_edited_note(upgraded_server)

    upgraded_server.post(f"changes/{split['id']}/revert")
    (memory,) = get_memories(upgraded_server, "pause_plan")
    assert memory["runs"] == 4
    body = {"seen": memory["version"], "runs": ["pause_plan-3"]}
    upgraded_server.post(f"memories/{memory['id']}/split", body)
    split_memory = get_memories(upgraded_server, "pause_plan")[1]
    body = {"seen": split_memory["version"], "edits": [{"op": "title", "text": "Pause a legacy plan"}]}
    upgraded_server.post(f"memories/{split_memory['id']}/edit", body)


def test_every_edit_applies(upgraded_server):
    assert not upgraded_server.execute_sql("SELECT title FROM memory_memory WHERE unplaced_edits <> '[]'")


def test_a_forgotten_value_stays_forgotten_when_posted_again(upgraded_server):
    messages = [{"role": "user", "content": f"Write to {FORGOTTEN_EMAIL} today."}]
    upgraded_server.post("trajectories", {"id": "after-upgrade", "messages": messages, "outcome": {"success": False}})
    for run_id, expected in [("refund-3", "Refund order A-1003 of"), ("after-upgrade", "Write to")]:
        run = json.dumps(upgraded_server.get(f"trajectories/{run_id}"))
        assert expected in run and "quillfeather" not in run


@pytest.mark.parametrize("upgraded_server", ["database"], indirect=True)
def test_up_rederives_outdated_runs_while_it_serves(upgraded_server):
    memories = upgraded_server.get("memories")
    # The 58 verified runs and the 2 in review, which shows that the migration recorded those of the release.
    assert len(upgraded_server.execute_sql("UPDATE memory_derivation SET compiler_version = 0 RETURNING 1")) == 60
    assert "Send money back" in recall_task(upgraded_server, REFUND_TASK)["note"]["text"]
    upgraded_server.wait_until_idle()
    assert upgraded_server.get("memories") == memories
    assert "Send money back" in recall_task(upgraded_server, REFUND_TASK)["note"]["text"]
