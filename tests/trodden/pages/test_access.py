"""Access control of every route, including the admin and the API. A route not listed here must deny access."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission, User
from django.db import transaction
from django.test import Client
from django.utils.html import escape

from banks.models import Member
from banks.services import create_key, ensure_bank
from memory.consolidation import approval
from memory.models import MemoryState
from memory.services import set_state
from testkit import large_bank
from testkit.crawler import get_routes
from tests.support import route_requests
from trajectories.verdicts import review_queue
from trodden.demo.seed import generate_sample_runs

pytestmark = pytest.mark.django_db

PUBLIC_ROUTES = {
    "healthz",
    "livez",
    "readyz",
    "api/schema",
    "api/docs",
    "sign-in",
    "sign-out",
    "admin/login/",
    "admin/logout/",
}
ACCOUNT_ROUTES = {"", "password"}
BANK_ROUTE_PREFIX = "b/<str:bank>/"
OWNER_ROUTE_PREFIXES = (f"{BANK_ROUTE_PREFIX}settings/members", f"{BANK_ROUTE_PREFIX}settings/keys")
AGENT_ROUTES = {
    "v1/traces",
    *(f"api/v1/{path}" for path in ("bank", "recall", "recall/claude-code", "trajectories", "playbook")),
    *(f"api/v1/recalls/<str:id>/{action}" for action in ("check", "outcome")),
    *(f"api/v1/trajectories/<path:id>{action}" for action in ("", "/outcome")),
}


def sign_in_member(bank, role, **flags):
    user = User.objects.create_user(f"{role}-{User.objects.count()}", **flags)
    Member.objects.create(bank=bank, user=user, role=role)
    client = Client()
    client.force_login(user)
    client.user = user
    return client


def create_key_client(bank, role):
    return Client(headers={"Authorization": f"Bearer {create_key(bank=bank, role=role)[1]}"})


@pytest.fixture(scope="module")
def site(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), transaction.atomic():
        target_bank, other_bank = ensure_bank(name="target"), ensure_bank(name="other")
        large_bank.seed_bank(target_bank, generate_sample_runs()[::3])
        review_queue.reject_run(
            trajectory=target_bank.trajectories.filter(status="failed").first(), author="their curator"
        )
        set_state(
            memories=target_bank.memories.filter(title="Place a hold on the {{query}} for {{email}}"),
            state=MemoryState.HELD,
            reason=approval.NEW_CHANGE_REASON,
        )
        target_bank.erasure_jobs.create(kind="rescan")
        owner, curator = sign_in_member(target_bank, "owner"), create_key_client(target_bank, "curator")
        requests = route_requests.collect_page_requests(owner, target_bank)
        requests += route_requests.collect_route_requests(
            target_bank, lambda route: curator if "v1/" in route else owner
        )
        secrets = {
            *target_bank.memories.values_list("title", flat=True),
            *target_bank.trajectories.values_list("task", flat=True),
            *target_bank.recalls.values_list("task", flat=True),
            *target_bank.retention_policies.values_list("name", flat=True),
            *target_bank.keys.values_list("prefix", flat=True),
            *target_bank.memories.first().tools,
            owner.user.username,
        }
        yield SimpleNamespace(
            target_bank=target_bank,
            other_bank=other_bank,
            owner=owner,
            curator=curator,
            requests=requests,
            secrets=secrets,
        )
        transaction.set_rollback(True)


def send_requests(site, client, requests=None):
    snapshot = route_requests.snapshot_bank(site.target_bank)
    return [
        (request, route_requests.send_request(client, request, site.target_bank, snapshot))
        for request in requests or site.requests
    ]


def find_violations(site, request, response):
    """Return the private values that `response` exposes beyond those in `request`, and any write or server error."""
    request_text = route_requests.decode_request(request)
    exposed = [value for value in site.secrets if value in response.text or escape(value) in response.text]
    violations = [value for value in exposed if value not in request_text]
    if response.changed:
        violations.append("bank modified")
    if response.status >= 500:
        violations.append("server error")
    return violations


def collect_violations(site, exchanges):
    return [
        (*request[:2], violations)
        for request, response in exchanges
        if (violations := find_violations(site, request, response))
    ]


def get_allowed_routes(exchanges):
    """Return the routes that neither denied access nor redirected to a sign-in page."""
    return {
        request.route
        for request, response in exchanges
        if response.status not in (401, 403, 404, 405)
        and not response.location.startswith(("/sign-in", "/admin/login/"))
    }


def test_the_requests_cover_every_route_and_succeed_for_the_banks_members(site):
    assert {request.route for request in site.requests} == set(get_routes())
    pages = send_requests(
        site, site.owner, [request for request in site.requests if request.route.startswith(BANK_ROUTE_PREFIX)]
    )
    calls = send_requests(site, site.curator, [request for request in site.requests if "v1/" in request.route])
    assert [request[:2] for request, response in pages + calls if response.status >= 500] == []
    for exchanges in (pages, calls):
        assert get_allowed_routes(exchanges) == {request.route for request, _ in exchanges}
        assert sum(response.changed for _, response in exchanges) >= 5
        assert sum(bool(set(find_violations(site, *exchange)) & site.secrets) for exchange in exchanges) >= 5


def test_an_anonymous_user_accesses_only_public_routes(site):
    exchanges = send_requests(site, Client())
    assert get_allowed_routes(exchanges) - PUBLIC_ROUTES == set()
    assert collect_violations(site, exchanges) == []


@pytest.mark.parametrize("is_staff", [False, True])
def test_another_banks_owner_has_no_access(site, is_staff):
    exchanges = send_requests(site, sign_in_member(site.other_bank, "owner", is_staff=is_staff))
    non_admin_routes = {route for route in get_allowed_routes(exchanges) if not route.startswith("admin/")}
    assert non_admin_routes - PUBLIC_ROUTES - ACCOUNT_ROUTES == set()
    assert collect_violations(site, exchanges) == []


def test_ids_of_another_bank_expose_nothing_under_the_users_own_bank(site):
    requests = [
        request._replace(url=request.url.replace("/b/target/", "/b/other/"))
        for request in site.requests
        if request.route.startswith(BANK_ROUTE_PREFIX)
    ]
    assert collect_violations(site, send_requests(site, sign_in_member(site.other_bank, "owner"), requests)) == []


def test_another_banks_key_has_no_access(site):
    assert collect_violations(site, send_requests(site, create_key_client(site.other_bank, "curator"))) == []


def test_the_admin_hides_a_banks_runs_and_memories_from_non_member_staff(site):
    staff = sign_in_member(site.other_bank, "owner", is_staff=True)
    # The permissions on accounts and banks let their holder join any bank.
    staff.user.user_permissions.set(Permission.objects.exclude(content_type__app_label__in=["auth", "banks"]))
    assert (
        collect_violations(
            site,
            send_requests(site, staff, [request for request in site.requests if request.route.startswith("admin/")]),
        )
        == []
    )


def test_a_viewer_cannot_write(site):
    exchanges = send_requests(site, sign_in_member(site.target_bank, "viewer"))
    writes = [
        (*request[:2], response.written_tables)
        for request, response in exchanges
        if response.written_tables and request.route not in PUBLIC_ROUTES
    ]
    assert writes == []
    assert [
        route
        for route in get_allowed_routes(exchanges)
        if route.startswith((*OWNER_ROUTE_PREFIXES, "api/v1/", "banks/"))
    ] == []


def test_a_curator_manages_neither_members_nor_keys_nor_banks(site):
    requests = [
        request for request in site.requests if request.route.startswith((*OWNER_ROUTE_PREFIXES, "banks/", "admin/"))
    ]
    assert (
        get_allowed_routes(send_requests(site, sign_in_member(site.target_bank, "curator"), requests)) - PUBLIC_ROUTES
        == set()
    )


@pytest.mark.parametrize("role", ["agent", "harness"])
def test_a_key_below_curator_accesses_only_agent_routes(site, role):
    assert (
        get_allowed_routes(send_requests(site, create_key_client(site.target_bank, role)))
        - PUBLIC_ROUTES
        - AGENT_ROUTES
        == set()
    )


@pytest.mark.parametrize("invalid_value", ["", "9" * 30, "\0", "-İ’<%_\\"])
def test_an_invalid_value_in_any_page_field_causes_no_server_error(site, invalid_value):
    pages = [request for request in site.requests if request.route.startswith(BANK_ROUTE_PREFIX)]
    exchanges = [
        (request, route_requests.send_request(site.owner, request))
        for page in pages
        for request in route_requests.mutate_request_fields(page, invalid_value)
    ]
    assert len(exchanges) > 20
    assert [request for request, response in exchanges if response.status >= 500] == []
