"""A run's id never appears in a note, and appears in `sources` only for a key that may read the run."""

import msgspec
import pytest
from django.urls import reverse
from msgspec.structs import replace

from banks.models import Role
from banks.services import create_key, ensure_bank
from memory.procedure import Evidence
from reuse.run_id_masking import mask_run_ids
from reuse.schemas import Answer, Binding, From, Line, Note, NoteStep, Query, Source
from reuse.services import handle_recall
from tests.support.ingestion import store_and_process_runs
from tests.support.runs.shop_runs import REFUND_TASK, build_refund_run
from trajectories.models import Trajectory
from trajectories.run_references import compute_run_reference, find_cited_run

RUN_ID = "Maren Østby/insulin refund"


@pytest.fixture
def stored_run(bank):
    store_and_process_runs(bank, [replace(build_refund_run(1), id=RUN_ID)])
    return bank.trajectories.get()


def recall_refund(bank, key):
    return handle_recall(bank_id=bank.pk, key=key, query=Query(task=REFUND_TASK))


@pytest.mark.parametrize(
    ("role", "is_submitter", "is_readable"),
    [(Role.AGENT, False, False), (Role.AGENT, True, True), (Role.HARNESS, False, True), (Role.CURATOR, False, True)],
)
def test_sources_name_a_run_only_for_a_key_that_may_read_it(bank, stored_run, role, is_submitter, is_readable):
    key, other_key = (create_key(bank=bank, role=role, name=name)[0] for name in ("caller", "other"))
    bank.trajectories.update(key=key if is_submitter else other_key)
    answer = recall_refund(bank, key)
    (source,) = answer.sources
    assert Trajectory.objects.visible_to(key).exists() is is_readable
    assert source.trajectory == (RUN_ID if is_readable else source.reference)
    assert msgspec.json.encode(answer).count(b"Maren") == int(is_readable)
    assert {entry.trajectory for step in answer.note.workflow for entry in step.evidence} == {source.reference}


def test_every_field_with_evidence_is_masked():
    evidence = [Evidence(RUN_ID, 2)]
    lines = [Line(text="A line.", evidence=evidence)]
    line_fields = [field.name for field in msgspec.structs.fields(Note) if field.type == list[Line]]
    note = Note(
        text="",
        workflow=[NoteStep(tool="pay", args={}, text="", evidence=evidence)],
        bindings=[Binding("amount", None, From("task"), evidence)],
        **dict.fromkeys(line_fields, lines),
    )
    answer = Answer(id="1", reason="matched", note=note, hints=lines, sources=[Source("memory", RUN_ID, 1.0)])
    expected = msgspec.json.encode(answer).decode().replace(RUN_ID, reference := compute_run_reference(1, RUN_ID))
    actual = msgspec.json.encode(mask_run_ids(answer, 1, [])).decode()
    assert actual == expected.replace('"reference":""', f'"reference":"{reference}"')


def test_a_reference_resolves_only_in_its_bank_and_among_readable_runs(bank, stored_run):
    reference, other_bank = recall_refund(bank, None).sources[0].reference, ensure_bank(name="other")
    store_and_process_runs(other_bank, [replace(build_refund_run(1), id=RUN_ID)])
    agent_key, _ = create_key(bank=bank, role=Role.AGENT, name="agent")
    assert find_cited_run(Trajectory.objects.all(), bank.pk, reference) == stored_run
    for runs, bank_id in [
        (Trajectory.objects.all(), other_bank.pk),
        (Trajectory.objects.visible_to(agent_key), bank.pk),
    ]:
        with pytest.raises(Trajectory.DoesNotExist):
            find_cited_run(runs, bank_id, reference)


def test_pages_resolve_a_reference(bank, stored_run, create_member_client):
    reference, client = recall_refund(bank, None).sources[0].reference, create_member_client("viewer")
    runs_url = reverse("runs", args=[bank.name])
    assert client.get(f"{runs_url}/cited", {"id": reference}).url == f"{runs_url}/{stored_run.pk}"
    assert list(client.get(runs_url, {"q": reference}).context["page"].rows) == [stored_run]


def test_the_api_resolves_a_reference_for_a_key_that_may_read_the_run(bank, stored_run, create_api_client):
    path = f"trajectories/{recall_refund(bank, None).sources[0].reference}"
    assert create_api_client("curator").get(path).json()["id"] == RUN_ID
    assert create_api_client("agent").get(path).status_code == 404
