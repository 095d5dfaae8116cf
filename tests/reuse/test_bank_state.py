"""The tests write rows directly, as another process would, so no in-process cache is invalidated."""

import uuid

import pytest
from django.db import transaction

from banks.models import Bank
from memory.embeddings.indexing import select_serving_model
from memory.models import Hint, Vector
from reuse.bank_state import MAX_HINT_SCOPES, authenticate_with_state, load_bank_state
from reuse.models import Playbook, Trial


def get_hint_texts(harness, **fields):
    answer = harness.client.post("recall", {"task": harness.create_task().task, **fields}).json()
    return [line["text"] for line in (answer["note"] or answer)["hints"]]


def create_hint(bank, scope, text="Loans are listed by due date."):
    Hint.objects.create(id=uuid.uuid4(), bank=bank, scope=scope, text=text, general=True, runs=2)


def test_the_key_and_the_state_take_one_query(harness, bank, django_assert_num_queries):
    harness.ingest_sample_runs()
    Trial.objects.create(bank=bank, control_share=0.25)
    Playbook.objects.create(bank=bank, version=1, source=[])
    create_hint(bank, "north")
    with django_assert_num_queries(1):
        key, state = authenticate_with_state(secret=harness.client.secret)
    assert key == harness.client.key
    assert (state.policy.control_share, state.hint_scopes) == (0.25, ["north"])
    assert state == load_bank_state(bank_id=bank.pk)


def test_another_banks_rows_do_not_change_the_state(harness, bank):
    other = Bank.objects.create(name="other")
    before = load_bank_state(bank_id=other.pk)
    harness.ingest_sample_runs()
    Trial.objects.create(bank=bank, shadow=True, control_share=0.25)
    Playbook.objects.create(bank=bank, version=1, source=[])
    create_hint(bank, "")
    assert load_bank_state(bank_id=other.pk) == before


def test_a_missing_bank_has_no_state(db):
    with pytest.raises(Bank.DoesNotExist):
        load_bank_state(bank_id=0)


def test_shadow_mode_applies_to_the_next_recall(harness, bank):
    harness.ingest_sample_runs()
    assert harness.recall_task(harness.create_task())["reason"] == "matched"
    Trial.objects.create(bank=bank, shadow=True)
    assert harness.recall_task(harness.create_task())["reason"] == "shadow"


def test_a_new_or_rewritten_playbook_applies_to_the_next_recall(harness, bank):
    harness.ingest_sample_runs()
    assert get_hint_texts(harness) == []
    for version, text in enumerate(["Be brief.", "Be polite."], start=1):
        Playbook.objects.create(bank=bank, version=version, source=[{"text": text}])
        assert get_hint_texts(harness) == [text]
    with transaction.atomic():  # a savepoint has its own xmin, as another transaction would
        Playbook.objects.filter(version=2).update(source=[{"text": "Be exact."}])
    assert get_hint_texts(harness) == ["Be exact."]


def test_the_first_hint_of_a_scope_applies_to_the_next_recall(harness, bank):
    assert get_hint_texts(harness, scope="north") == []
    create_hint(bank, "north")
    assert get_hint_texts(harness, scope="north") == ["Loans are listed by due date."]
    assert not load_bank_state(bank_id=bank.pk).may_have_hints("south")


def test_hints_are_served_in_scopes_beyond_the_listed_ones(harness, bank):
    scopes = [f"branch-{index:02}" for index in range(MAX_HINT_SCOPES + 1)]
    for scope in scopes:
        create_hint(bank, scope)
    assert load_bank_state(bank_id=bank.pk).hint_scopes == scopes[:-1]
    assert get_hint_texts(harness, scope=scopes[-1]) == ["Loans are listed by due date."]


def test_completed_model_change_applies_immediately(harness, bank, settings):
    def get_model():
        return select_serving_model(bank.pk, load_bank_state(bank_id=bank.pk).model_range)

    assert get_model() == settings.EMBEDDING_MODEL
    harness.ingest_sample_runs(runs=3)
    Vector.objects.filter(pk=Vector.objects.first().pk).update(model="next")
    assert get_model() == settings.EMBEDDING_MODEL
    Vector.objects.update(model="next")
    assert get_model() == "next"
