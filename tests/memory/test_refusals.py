import json

from django.urls import reverse

from trodden import pipeline


def test_reasons_say_why_a_run_gives_no_procedure(bank, create_api_client, create_member_client):
    client = create_api_client("harness")
    for run_id, code in (("long", "#" * 200_000 + "\napi.delete_all()"), ("short", "api.delete_all()")):
        call = {"id": "a", "type": "function", "function": {"name": "python", "arguments": json.dumps({"code": code})}}
        messages = [
            {"role": "user", "content": "Delete everything."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
        ]
        client.post("trajectories", {"id": run_id, "messages": messages, "outcome": {"success": True}})
    pipeline.drain_queues()
    expected = "No procedure is learned from this run, because the code of step 2 has more than 200,000 characters."
    assert expected in client.get("trajectories/long").json()["reasons"]
    url = reverse("run", args=[bank.name, bank.trajectories.get(external_id="long").pk])
    assert expected in create_member_client("viewer").get(url).text
    assert "No procedure" not in str(client.get("trajectories/short").json()["reasons"])
