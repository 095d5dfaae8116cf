import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError

from banks.models import Bank, Key, Member
from banks.services import authenticate_key, create_key, ensure_bank, get_user_banks, revoke_key
from tests.support.commands import run_command


def test_key_command_creates_the_bank_and_prints_only_a_valid_secret(db):
    (secret,) = run_command("key", "--bank", "shop", "--role", "harness").splitlines()
    key = authenticate_key(secret=secret)
    assert (key.bank.name, key.role) == ("shop", "harness")


@pytest.mark.parametrize("name", ["", "a b", "a/b", "..", "a\n", "x" * 65])
def test_key_command_rejects_an_invalid_bank_name(db, name):
    with pytest.raises(CommandError):
        run_command("key", "--bank", name, "--role", "agent")
    assert not Bank.objects.exists()


def test_the_secret_is_not_stored(bank):
    _, secret = create_key(bank=bank, role="agent")
    assert secret[12:] not in str(Key.objects.values().get())


def test_revocation_is_immediate(bank):
    key, secret = create_key(bank=bank, role="agent")
    assert authenticate_key(secret=secret) == key
    revoke_key(key=key)
    assert authenticate_key(secret=secret) is None


def test_authenticating_a_recently_used_key_takes_one_query(bank, django_assert_num_queries):
    key, secret = create_key(bank=bank, role="agent", name="CI")
    authenticate_key(secret=secret)
    with django_assert_num_queries(1):
        authenticated = authenticate_key(secret=secret)
        assert (authenticated.name, authenticated.created, authenticated.bank.name) == ("CI", key.created, "main")
    assert authenticated.last_used is not None


def test_get_user_banks_filters_by_minimum_role(bank):
    other = ensure_bank(name="other")
    user = User.objects.create(username="sample")
    Member.objects.create(bank=bank, user=user, role="curator")
    Member.objects.create(bank=other, user=User.objects.create(username="another"), role="owner")
    assert list(get_user_banks(user=user)) == list(get_user_banks(user=user, role=Member.Role.CURATOR)) == [bank]
    assert not get_user_banks(user=user, role=Member.Role.OWNER)
    assert list(get_user_banks(user=User(is_superuser=True))) == [bank, other]


def test_the_admin_revokes_a_key(bank, admin_client):
    key, secret = create_key(bank=bank, role="agent")
    admin_client.post("/admin/banks/key/", {"action": "revoke", "_selected_action": key.pk})
    assert authenticate_key(secret=secret) is None
