import json
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from banks.services import authenticate_key
from memory.consolidation import approval
from reuse.experiments import group_assignment
from trajectories.verdicts import rule_sets
from trodden import pipeline
from trodden.models import SignInAttempt


def extract_secret(response):
    return re.search(r'id="secret">(\w+)<', response.text)[1]


def sign_in(password, name="ada", path="/sign-in", **extra):
    return Client().post(path, {"username": name, "password": password}, **extra)


@pytest.fixture
def administrator(db):
    client = Client()
    client.force_login(User.objects.create_superuser("admin", password="correct horse"))
    return client


def test_five_failed_sign_ins_temporarily_block_only_that_ip_address(create_member_client):
    create_member_client(name="ada")
    assert [sign_in("wrong").status_code for _ in range(5)] == [200] * 5
    response = sign_in("correct horse", headers={"X-Forwarded-For": "192.0.2.9"})
    assert (response.status_code, response["Retry-After"]) == (429, "900")
    assert sign_in("correct horse", REMOTE_ADDR="192.0.2.1").status_code == 302
    SignInAttempt.objects.update(created=F("created") - timedelta(minutes=16))
    assert sign_in("correct horse").status_code == 302


def test_the_admin_sign_in_shares_the_attempt_limit(administrator):
    for _ in range(5):
        sign_in("wrong", "admin")
    assert "Too many failed attempts" in sign_in("correct horse", "admin", "/admin/login/").text


def test_sign_in_never_redirects_to_another_origin(create_member_client):
    create_member_client(name="ada")
    assert sign_in("correct horse", path="/sign-in?next=https://example.com/")["Location"] == "/"


def test_a_form_without_a_csrf_token_is_403_with_an_explanation(create_member_client, bank):
    client = Client(enforce_csrf_checks=True)
    client.force_login(create_member_client("owner").user)
    response = client.post("/b/main/settings/keys", {"role": "curator"})
    assert response.status_code == 403 and "The form has expired" in response.text
    assert not bank.keys.exists()


def test_a_key_is_shown_once_and_is_invalid_after_revocation(create_member_client, bank):
    owner = create_member_client("owner")
    secret = extract_secret(owner.post("/b/main/settings/keys", {"name": "Nightly", "role": "harness"}))
    key = authenticate_key(secret=secret)
    assert (key.bank, key.role, key.name) == (bank, "harness", "Nightly")
    html = owner.get("/b/main/settings/keys").text
    assert secret not in html and "never" not in html
    owner.post(f"/b/main/settings/keys/{key.pk}/revoke")
    assert authenticate_key(secret=secret) is None


def test_an_administrator_creates_a_bank_and_an_account_whose_password_can_be_changed(administrator):
    assert "does not begin with" in administrator.post("/banks/new", {"name": "../up"}).text
    assert administrator.post("/banks/new", {"name": "support"})["Location"] == "/b/support/runs"
    password = extract_secret(administrator.post("/b/support/settings/members", {"name": "ada", "role": "viewer"}))
    ada = Client()
    assert ada.login(username="ada", password=password)
    assert ada.get("/")["Location"] == "/b/support/"
    ada.post("/password", {"old_password": password, "new_password1": "a longer one", "new_password2": "a longer one"})
    assert sign_in("a longer one").status_code == 302


def test_an_owner_adds_only_existing_accounts(create_member_client, bank):
    owner = create_member_client("owner")
    assert "No account has that name" in owner.post("/b/main/settings/members", {"name": "bo", "role": "curator"}).text
    User.objects.create_user("bo")
    owner.post("/b/main/settings/members", {"name": "bo", "role": "curator"})
    assert bank.members.get(user__username="bo").role == "curator"


def test_a_bank_keeps_its_last_owner_and_a_removed_member_loses_access_immediately(create_member_client, bank):
    owner, viewer = create_member_client("owner"), create_member_client("viewer")
    owner_url, viewer_url = (
        f"/b/main/settings/members/{bank.members.get(user=client.user).pk}" for client in (owner, viewer)
    )
    assert "is the only owner" in owner.post(owner_url, {"role": "viewer"}, follow=True).text
    assert bank.members.get(user=owner.user).role == "owner"
    owner.post(viewer_url)
    assert viewer.get("/b/main/runs").status_code == 404
    assert "No bank yet" in viewer.get("/").text


def test_serving_policies_are_saved_together(create_member_client, bank):
    curator = create_member_client()
    form = curator.post("/b/main/settings", {"hold": "on", "control": "99"}).context["form"]
    assert form.errors.keys() == {"control"}
    assert not approval.holds_new_changes(bank=bank)
    curator.post("/b/main/settings", {"hold": "on", "control": "7.5"})
    assert approval.holds_new_changes(bank=bank)
    assert group_assignment.get_policy(bank_id=bank.pk).control_share == 0.075


def test_rules_are_saved_only_after_a_matching_dry_run_and_can_be_applied_to_stored_runs(
    populated_bank, create_member_client
):
    curator, url = create_member_client(), "/b/main/settings/rules"
    draft = {"rules": json.dumps([{"name": "No holds", "check": "never", "tool": "place_hold"}]), "seen": 0}
    assert "Expected `array`" in curator.post(url, draft | {"rules": "{}"}).text
    dry_run = curator.post(url, draft)
    assert "broken by 2" in dry_run.text
    token = dry_run.context["tried"]
    assert "Not saved yet" in curator.post(url, draft | {"rules": "[]", "save": token}).text
    assert rule_sets.get_active_version(bank=populated_bank) == 0

    assert "Saved version 1" in curator.post(url, draft | {"save": token}, follow=True).text
    assert "is not the one in force" in curator.post(url, draft | {"save": token}).text
    curator.post(f"{url}/recheck")
    pipeline.drain_queues()
    assert populated_bank.trajectories.filter(status="review").count() == 2


def test_a_retention_policy_archives_only_what_its_dry_run_showed(populated_bank, create_member_client):
    curator = create_member_client()
    assert "at least one condition" in curator.post("/b/main/settings/retention/new", {"name": "All"}).text
    response = curator.post("/b/main/settings/retention/new", {"name": "Holds", "tool": "place_hold"}, follow=True)
    plan, url = response.context["plan"], response.request["PATH_INFO"]
    assert [memory.title for memory in plan.memories] == ["Place a hold on the {{query}} for {{email}}"]
    for token in ("", "another"):
        curator.post(f"{url}/run", {"token": token})
    assert not populated_bank.memories.filter(state="archived").exists()
    curator.post(f"{url}/run", {"token": plan.token})
    curator.post(f"{url}/delete")
    assert populated_bank.memories.get(state="archived").title == "Place a hold on the {{query}} for {{email}}"
    assert not populated_bank.retention_policies.exists()
