from tests.support.runs.shop_runs import CLOSE_TICKET_TASK, REFUND_TASK
from trodden.api.curation import urlpatterns


def get_version_field(curator, memory):
    return {"seen": curator.get(f"memories/{memory.pk}").json()["version"]}


def test_a_memory_is_edited_merged_split_and_reverted(shop, create_api_client):
    curator, memory, quick_memory = (
        create_api_client("curator"),
        shop.get_memory("refund-1"),
        shop.get_memory("quick-1"),
    )
    path, original_note = f"memories/{memory.pk}", shop.recall_note_text(REFUND_TASK)
    edits = {"edits": [{"op": "title", "text": "Send money back"}]}
    assert curator.post(f"{path}/preview", edits).json()["note"].startswith("Send money back")
    initial_version = get_version_field(curator, memory)
    assert curator.post(f"{path}/edit", edits | initial_version).json()["author"] == f"key {curator.key}"
    assert curator.post(f"{path}/pin", initial_version).status_code == 409
    for action in ("pin", "archive", "restore"):
        assert curator.post(f"{path}/{action}", get_version_field(curator, memory)).status_code == 200
    merge_target = {"into": str(memory.pk), "seen_into": get_version_field(curator, memory)["seen"]}
    assert (
        curator.post(
            f"memories/{quick_memory.pk}/merge", merge_target | get_version_field(curator, quick_memory)
        ).status_code
        == 200
    )
    assert curator.get(f"memories/{quick_memory.pk}").json()["id"] == str(memory.pk)
    assert curator.post(f"{path}/split", {"runs": ["refund-3"]} | get_version_field(curator, memory)).status_code == 200
    log = curator.get("changes").json()
    assert [entry["act"] for entry in log] == ["split", "merge", "restore", "archive", "pin", "edit"]
    assert [curator.post(f"changes/{entry['id']}/revert").status_code for entry in log] == [200] * 6
    assert shop.recall_note_text(REFUND_TASK) == original_note


def test_prune_purge_and_forget_require_a_preview_token(shop, create_api_client):
    curator, where = create_api_client("curator"), {"where": {"metadata": "policy=1"}}
    memories = curator.get("memories?metadata=policy%3D1").json()
    assert memories == curator.get(f"memories?ids={shop.get_memory('close-1').pk}").json()
    for action in ("prune", "purge"):
        preview = curator.post(action, where).json()
        assert ([memory["id"] for memory in preview["plan"]["memories"]], preview["changes"]) == (
            [memories[0]["id"]],
            [],
        )
        assert curator.post(action, where | {"token": "guess"}).status_code == 409
        assert len(curator.post(action, where | {"token": preview["plan"]["token"]}).json()["changes"]) == 1
    assert (shop.recall_note_text(CLOSE_TICKET_TASK), shop.bank.trajectories.count()) == (None, 5)
    value = {"value": "buyer1@example.com"}
    preview = curator.post("forget", value).json()
    assert preview["runs"] == ["refund-1"]
    assert curator.post("forget", value | {"token": preview["token"]}).status_code == 200
    assert "buyer1" not in curator.get("trajectories/refund-1").content.decode()


def test_only_a_curator_of_the_bank_has_access(shop, create_api_client):
    memory, curator = shop.get_memory("close-1"), create_api_client("curator")
    harness, other_bank_curator = create_api_client("harness"), create_api_client("curator", bank="other")
    change_id = curator.post(f"memories/{memory.pk}/pin", get_version_field(curator, memory)).json()["id"]
    body = {"seen": "", "edits": [], "runs": [], "into": str(memory.pk), "seen_into": ""}
    for pattern in urlpatterns:
        path = str(pattern.pattern).replace("<uuid:id>", str(memory.pk)).replace("<int:id>", str(change_id))
        method = "GET" if hasattr(pattern.callback.view_class, "get") else "POST"
        assert harness.request(method, path, body).status_code == 403
        assert path == str(pattern.pattern) or other_bank_curator.request(method, path, body).status_code == 404
    assert other_bank_curator.get("memories").json() == other_bank_curator.get("changes").json() == []
    assert other_bank_curator.post("prune", {"where": {"ids": [str(memory.pk)]}}).json()["plan"]["kept"] == []


def test_invalid_input_is_400_with_the_field_name(shop, create_api_client):
    curator, path = create_api_client("curator"), f"memories/{shop.get_memory('close-1').pk}"
    for response, fragment in [
        (curator.get("memories?offset=-1"), "offset"),
        (curator.get("memories?reason=bored"), "reason"),
        (curator.get("memories?unused_days=0"), "unused_days"),
        (curator.post("prune", {"where": {"tools": "x"}}), "tools"),
        (curator.post("prune", {"where": {"metadata": "\0"}}), "metadata"),
        (curator.post("prune", {}), "where"),
        (curator.post("forget", {"value": "\0"}), "letters"),
        (curator.post(f"{path}/preview", {"edits": [{"op": "paint"}]}), "op"),
    ]:
        assert (response.status_code, fragment in response.json()["detail"]) == (400, True), fragment
    assert curator.post(f"changes/{10**30}/revert").status_code == 404
