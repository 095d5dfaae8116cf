import codecs
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from trodden import pipeline
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs
from trodden.pages.steps import Highlighter


def get_rows(client, path, **query):
    return client.get(f"/b/main/{path}", query).context["page"].rows


def upload_file(client, name, data):
    return client.post("/b/main/runs/upload", {"file": SimpleUploadedFile(name, data)})


def undo_action(client, response):
    undo_form = response.context["undo"]
    return client.post(undo_form["url"], {undo_form["field"]: undo_form["ids"]}, follow=True)


def test_semantic_search_finds_rows_that_text_search_misses(populated_bank, create_member_client, create_api_client):
    viewer, query = create_member_client("viewer"), "clear somebody's debts and charges"
    for task in (EXAMPLE_TASK, "Pay all the unpaid fees of new@example.com."):
        create_api_client().post("recall", {"task": task})
    assert get_rows(viewer, "memories", q=query) == []
    assert "pay_fee" in get_rows(viewer, "memories", q=query, by="meaning")[0].tools
    assert get_rows(viewer, "runs", q=query, by="meaning")[0].external_id.endswith("settle")
    assert "unpaid fees" in get_rows(viewer, "recalls", q=query, by="meaning")[0].task


def test_text_search_requires_every_word_and_escapes_wildcards(populated_bank, create_member_client):
    viewer = create_member_client("viewer")
    assert {run.external_id for run in get_rows(viewer, "runs", q="LIST waiting")} == {"sample-22-hold"}
    assert [run.external_id for run in get_rows(viewer, "runs", q="sample-7-renew")] == ["sample-7-renew"]
    assert get_rows(viewer, "runs", q="%") == []
    assert [memory.title for memory in get_rows(viewer, "memories", q="renew_loan")] == [
        "Renew the … loan of {{email}} for {{days}} more days"
    ]


def test_the_use_for_line_is_searched_and_shown(create_member_client, populated_bank):
    viewer = create_member_client("viewer")
    populated_bank.memories.filter(tools__contains=["renew_loan"]).update(use_for="Prolong {{loan}} <b>.")
    (memory,) = get_rows(viewer, "memories", q="prolong")
    for url in ("/b/main/memories", f"/b/main/memories/{memory.pk}"):
        assert 'Use for: Prolong <var data-slot="loan">{{loan}}</var> &lt;b&gt;.' in viewer.get(url).text


def test_filters_and_sort_orders_apply_and_an_invalid_filter_is_reported(
    populated_bank, ingest_envelopes, create_member_client
):
    ingest_envelopes([generate_sample_runs()[1] | {"scope": "north", "outcome": {"success": False}}])
    viewer = create_member_client("viewer")
    assert get_rows(viewer, "runs", status="failed") == get_rows(viewer, "runs", scope="north") != []
    lengths = [run.step_count for run in get_rows(viewer, "runs", sort="longest")]
    assert lengths == sorted(lengths, reverse=True) and lengths[0] > lengths[-1]
    assert [memory.title for memory in get_rows(viewer, "memories", tool="place_hold")] == [
        "Place a hold on the {{query}} for {{email}}"
    ]
    response = viewer.get("/b/main/runs?status=lost")
    assert "Status is left out" in response.text and len(response.context["rows"]) == 11


def test_pagination_neither_skips_nor_repeats_rows(bank, ingest_envelopes, create_member_client):
    ingest_envelopes(
        [{"id": str(number), "messages": [{"role": "user", "content": f"Task {number}"}]} for number in range(53)]
    )
    viewer = create_member_client("viewer")
    pages = [get_rows(viewer, "runs", sort="shortest", page=number) for number in (1, 2, 3)]
    assert [len(page) for page in pages] == [50, 3, 0]
    assert len({run.pk for page in pages for run in page}) == 53


def test_a_bulk_ruling_skips_a_concurrently_reviewed_run_and_can_be_undone(populated_bank, create_member_client):
    first, second = create_member_client(name="ada"), create_member_client(name="bo")
    rows = first.get("/b/main/runs").context["rows"][:3]
    form = {"id": [run.pk for run, _ in rows], **{f"seen-{run.pk}": verdict_id for run, verdict_id in rows}}
    second.post("/b/main/runs/rule", form | {"id": rows[0][0].pk, "ruling": "approve"})
    response = first.post("/b/main/runs/rule", form | {"ruling": "reject"}, follow=True)
    assert "bo has judged this run since you saw it" in response.text and "Rejected 2 runs." in response.text
    assert populated_bank.trajectories.filter(status="rejected").count() == 2
    assert "Undid the ruling on 2 runs." in undo_action(first, response).text
    pipeline.drain_queues()
    assert not populated_bank.trajectories.exclude(status="verified").exists()


def test_archiving_skips_pinned_memories_and_rejects_an_outdated_plan(populated_bank, create_member_client):
    curator, ids = create_member_client(), list(populated_bank.memories.values_list("pk", flat=True)[:2])
    token = curator.post("/b/main/memories/prune", {"id": ids}).context["plan"].token
    populated_bank.memories.filter(pk=ids[0]).update(pinned=True)
    response = curator.post("/b/main/memories/prune", {"id": ids, "token": token})
    assert "no longer what you were shown" in response.text and "Pinned, so kept" in response.text
    curator.post("/b/main/memories/prune", {"id": ids, "token": response.context["plan"].token})
    assert populated_bank.memories.get(state="archived").pk == ids[1]


def test_marking_a_logged_recall_as_wrong_changes_the_next_one(populated_bank, create_member_client, create_api_client):
    agent, curator = create_api_client("agent"), create_member_client()
    recall = agent.post("recall", {"task": EXAMPLE_TASK}).json()["id"]
    response = curator.post("/b/main/recalls/wrong", {"id": recall}, follow=True)
    assert agent.post("recall", {"task": EXAMPLE_TASK}).json()["reason"] == "corrected"
    assert [row.reason for row in get_rows(curator, "recalls", reason="declined")] == ["corrected"]
    undo_action(curator, response)
    assert agent.post("recall", {"task": EXAMPLE_TASK}).json()["reason"] == "matched"


def test_a_tool_page_lists_parameter_sources_and_retiring_the_tool_disables_its_memories(
    populated_bank, create_member_client, create_api_client
):
    curator, url = create_member_client(), "/b/main/tools/tool?name=renew_loan"
    sources = curator.get(url).context["use"].parameter_sources
    assert [(source.tool, source.path) for source, _ in sources["loan_id"]] == [("list_loans", "loans[].loan_id")]
    assert [source.source for source, _ in sources["days"]] == ["the task"]
    assert "Marked 1 memory stale" in curator.post(url, follow=True).text
    assert "renew_loan" not in create_api_client().post("recall", {"task": EXAMPLE_TASK}).text
    assert [(tool.active, tool.stale) for tool in get_rows(curator, "tools", q="renew")] == [(0, 1)]
    curator.post("/b/main/memories/restore", {"id": populated_bank.memories.get(state="stale").pk})
    assert "renew_loan" in create_api_client().post("recall", {"task": EXAMPLE_TASK}).text


def test_a_tool_page_lists_its_common_errors(bank, ingest_envelopes, create_member_client):
    run = generate_sample_runs()[7]
    failing_call = {"name": "renew_loan", "arguments": json.dumps({"loan_id": "angle grinder", "days": 4})}
    run["messages"][5:5] = [
        {"role": "assistant", "tool_calls": [{"id": "wrong", "type": "function", "function": failing_call}]},
        {"role": "tool", "tool_call_id": "wrong", "content": "Error: no such loan"},
    ]
    ingest_envelopes([run])
    [(error, memory_count)] = (
        create_member_client("viewer").get("/b/main/tools/tool?name=renew_loan").context["use"].errors
    )
    assert "no such loan" in error and memory_count == 1


@pytest.mark.parametrize("name", ["run.json", "é" * 200 + ".json", "../../run.json"])
def test_an_uploaded_label_is_attested_for_any_file_name_and_line_ending(bank, create_member_client, name):
    data = codecs.BOM_UTF8 + json.dumps(generate_sample_runs()[0], indent=1).replace("\n", "\r\n").encode()
    assert "1 new" in upload_file(create_member_client(), name, data).text
    pipeline.drain_queues()
    assert bank.trajectories.get().status == "verified"


def test_an_invalid_upload_reports_its_cause(bank, create_member_client, settings):
    curator, (first, second) = create_member_client(), generate_sample_runs()[:2]
    upload_file(curator, "first.json", json.dumps(first).encode())
    assert first["id"] in upload_file(curator, "other.json", json.dumps(second | {"id": first["id"]}).encode()).text
    assert upload_file(curator, "notes.txt", b"Dear diary").context["results"] == {"invalid": 1}
    settings.MAX_RUN_BYTES = 100
    response = upload_file(curator, "large.json", json.dumps(second).encode())
    assert response.status_code == 400 and "manage.py ingest" in response.text
    assert bank.trajectories.count() == 1


def submit_playground(client, **fields):
    return client.post("/b/main/playground", fields, headers={"HX-Request": "true"})


def test_the_playground_shows_the_api_note_and_its_token_savings(
    populated_bank, create_member_client, create_api_client
):
    response = submit_playground(create_member_client("viewer"), task=EXAMPLE_TASK)
    answer = create_api_client().post("recall", {"task": EXAMPLE_TASK}).json()
    assert (
        response.context["answer"].note.text.replace(response.context["answer"].id, answer["id"])
        == answer["note"]["text"]
    )
    assert response.context["steps"].trajectory.external_id == answer["sources"][0]["trajectory"]
    assert response.context["saved"] == max(response.context["run_tokens"] - response.context["note_tokens"], 0)
    assert "Wrong note" not in response.text


def test_the_playground_marks_source_values_unless_the_task_contains_them(bank, ingest_envelopes, create_member_client):
    ingest_envelopes([generate_sample_runs()[9]])
    viewer, calls = create_member_client("viewer"), [call for _, call in bank.trajectories.get().run.iter_calls()]
    email, (loan, days) = calls[0].args["email"], calls[-1].args.values()
    for task, is_stale in ((EXAMPLE_TASK, True), (f"Renew the ladder loan of {email} for {days} more days.", False)):
        html = submit_playground(viewer, task=task).text
        assert [f"<mark>{value}</mark>" in html for value in (email, days, loan)] == [is_stale, is_stale, True]


def test_the_playground_shows_the_decline_reason(populated_bank, create_member_client, settings):
    viewer = create_member_client("viewer")
    assert (
        "needs a tool that this agent lacks"
        in submit_playground(viewer, task=EXAMPLE_TASK, tools="find_member, x").text
    )
    assert "Not alike enough" in submit_playground(viewer, task="Book a flight to Oslo.").text
    assert 'role="alert"' in submit_playground(viewer, task="x" * (settings.MAX_TASK_CHARS + 1)).text


def test_a_secret_in_the_playground_is_omitted_from_the_url(populated_bank, create_member_client):
    url = submit_playground(create_member_client("viewer"), task="Sign in with password=hunter2hunter2")[
        "HX-Replace-Url"
    ]
    assert "Sign" in url and "hunter2" not in url


def test_stale_values_are_marked_only_as_whole_words():
    pieces = Highlighter(["ann", "#w12"]).split_text("İ: Ann's annual order #W12, not #W123")
    assert [piece.text for piece in pieces if piece.is_highlighted] == ["Ann", "#W12"]
    assert "".join(piece.text for piece in pieces) == "İ: Ann's annual order #W12, not #W123"
