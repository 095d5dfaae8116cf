import pytest
from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.test import Client

from banks.models import Bank, Member
from banks.services import ensure_bank
from curation import erasure
from curation.editing import editor
from curation.models import Policy
from curation.retention import retention_policies
from memory.consolidation.edits import SetTitle
from tests.support.runs.shop_runs import CLOSE_TICKET_TASK, build_close_ticket_run

MEMORIES_URL = "/admin/memory/memory/"
MARKUP = "<img src=x onerror=alert(1)>"


def create_staff_client(bank, role):
    client, user = Client(), User.objects.create(username=f"{role} of {bank}", is_staff=True)
    user.user_permissions.set(Permission.objects.exclude(content_type__app_label="auth"))
    Member.objects.create(bank=bank, user=user, role=role)
    client.force_login(user)
    return client


def post_action(client, action, query="", **fields):
    """Posts the admin `action` for every memory that matches `query`."""
    first_id = client.get(MEMORIES_URL + query).context["cl"].result_list[0].pk
    return client.post(
        MEMORIES_URL + query, {"action": action, "select_across": 1, "_selected_action": first_id, **fields}
    )


def test_only_curators_of_the_bank_see_the_progress_of_an_erasure(bank):
    url = f"/admin/banks/forgotten/erasure/{bank.erasure_jobs.create(kind='rescan').pk}/"
    curator, outsider = create_staff_client(bank, "curator"), create_staff_client(ensure_bank(name="other"), "curator")
    assert (curator.get(url).status_code, outsider.get(url).status_code) == (200, 404)
    assert [url in client.get("/admin/banks/forgotten/").text for client in (curator, outsider)] == [True, False]


def test_each_filter_returns_the_expected_count(shop, admin_client):
    expected_counts = {"": 4, "metadata=policy%3D1": 1, "tool=refund_payment": 2, "scope=acme": 1, "record=untried": 4}
    expected_counts |= {
        "record=failing": 0,
        "reason=any": 0,
        "unused_days=7": 0,
        "tool=": 4,
        "metadata=policy": 0,
        "q=close": 1,
    }
    assert {
        query: admin_client.get(f"{MEMORIES_URL}?{query}").context["cl"].result_count for query in expected_counts
    } == expected_counts


def test_changelist_query_count_is_constant(shop, admin_client, django_assert_max_num_queries):
    shop.ingest_runs(*(build_close_ticket_run(number, scope=f"site {number}") for number in range(10, 30)))
    with django_assert_max_num_queries(8):
        assert admin_client.get(MEMORIES_URL).context["cl"].result_count == 24


def test_purge_requires_confirmation_and_a_current_token(shop, admin_client):
    query = "?metadata=policy%3D1"
    post_action(admin_client, "prune", query, token=post_action(admin_client, "prune", query).context["plan"].token)
    token = post_action(admin_client, "purge").context["plan"].token
    assert "Type the word purge" in post_action(admin_client, "purge", token=token).text
    post_action(admin_client, "restore")
    assert "no longer what you were shown" in post_action(admin_client, "purge", token=token, confirmation="purge").text
    assert shop.bank.trajectories.count() == 7
    assert shop.recall_note_text(CLOSE_TICKET_TASK)


def test_staff_access_only_the_banks_that_they_curate(shop):
    change = editor.set_pinned(pinned=True, **shop.get_edit_arguments("close-1"))
    retention_policies.save_policy(
        policy=(policy := Policy(bank=shop.bank, name="Hush", tool="invite_user")), author="ann"
    )
    memory_id, dry_run_url = shop.get_memory("invite-1").pk, f"/admin/curation/policy/{policy.pk}/dry-run/"
    detail_urls = [f"{MEMORIES_URL}{memory_id}/change/", f"/admin/curation/change/{change.pk}/change/", dry_run_url]
    detail_urls += [f"/admin/curation/policy/{policy.pk}/{action}/" for action in ("change", "delete", "history")]
    list_urls = [MEMORIES_URL, "/admin/curation/change/", "/admin/curation/policy/", "/admin/banks/forgotten/add/"]
    curator, token = create_staff_client(shop.bank, "curator"), retention_policies.plan_policy(policy=policy).token
    assert {curator.get(path).status_code for path in detail_urls + list_urls} == {200}
    assert {curator.get(f"/admin/banks/{name}/").status_code for name in ("bank", "key")} == {403}
    for client in (create_staff_client(shop.bank, "viewer"), create_staff_client(ensure_bank(name="other"), "owner")):
        for path in detail_urls:
            assert client.get(path).status_code != 200
            client.post(path, {"token": token, "post": "yes"})
        assert not any(word in client.get(path).text for path in list_urls for word in ("Hush", "ticket", ">main<"))
        client.post(MEMORIES_URL, {"action": "prune", "_selected_action": memory_id, "token": token})
        client.post("/admin/curation/policy/add/", {"bank": shop.bank.pk, "name": "Mine", "tool": "x"})
        response = client.post(list_urls[-1], {"bank": shop.bank.pk, "kind": "value", "text": "buyer1@example.com"})
        assert "refund-1" not in response.text
    assert shop.bank.changes.count() == 2


def test_policy_requires_a_condition_and_a_unique_name(bank, admin_client):
    add_url, fields = "/admin/curation/policy/add/", {"bank": bank.pk, "name": "Old"}
    assert "at least one condition" in admin_client.post(add_url, fields).text
    assert "KEY=VALUE, such as" in admin_client.post(add_url, fields | {"metadata": "old"}).text
    for name in ("Old", "Older"):
        admin_client.post(add_url, fields | {"tool": "x", "name": name})
    older_url = f"/admin/curation/policy/{Policy.objects.get(name='Older').pk}"
    assert "already exists" in admin_client.post(f"{older_url}/change/", fields | {"tool": "x"}).text
    admin_client.post(f"{older_url}/delete/", {"post": "yes"})
    assert [change.summary.split()[0] for change in bank.changes.all()] == ["Deleted", "Added", "Added"]


def test_deleting_a_bank_cascades_to_its_content(shop, admin_client, create_api_client):
    shop.ingest_runs(build_close_ticket_run(9), key=create_api_client("agent").key)
    editor.set_pinned(pinned=True, **shop.get_edit_arguments("close-1"))
    admin_client.post(f"/admin/banks/bank/{shop.bank.pk}/delete/", {"post": "yes"})
    assert not Bank.objects.exists()


@pytest.fixture
def page(browser, live_server, admin_client):
    errors, context = [], browser.new_context(base_url=live_server.url)
    session = admin_client.cookies[settings.SESSION_COOKIE_NAME]
    context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and errors.append(message.location["url"]))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    yield page
    context.close()
    # axe resolves a style sheet's imports relative to the page, which causes a spurious 404.
    assert [error for error in errors if "/static/" in error or not error.endswith("widgets.css")] == []


def run_action_on_all(page, action):
    page.locator("#action-toggle").check()
    page.select_option("[name=action]", action)
    page.get_by_role("button", name="Run", exact=True).click()


def test_pruning_undoing_purging_and_forgetting_in_a_browser(page, shop, assert_accessible):
    shop.edit_memory("close-1", SetTitle(MARKUP), confirm=True)
    page.goto(MEMORIES_URL)
    page.get_by_label("Metadata of all its runs").fill("policy=1")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for should_undo in (True, False):
        run_action_on_all(page, "prune")
        assert page.locator(".curation tbody a").inner_text() == MARKUP
        assert_accessible(page)
        page.get_by_role("button", name="Archive 1 memory").click()
        page.get_by_role("link", name="Review or undo").click()
        assert shop.recall_note_text(CLOSE_TICKET_TASK) is None
        if should_undo:
            page.get_by_role("button", name="Undo this change").click()
            page.get_by_text("admin undid this").wait_for()
            assert shop.recall_note_text(CLOSE_TICKET_TASK)
        page.goto(f"{MEMORIES_URL}?metadata=policy%3D1")
    run_action_on_all(page, "purge")
    page.get_by_label("to confirm").fill("purge")
    page.get_by_role("button", name="Delete 1 memory and 2 runs").click()
    page.get_by_role("link", name="See the log").wait_for()
    page.goto("/admin/banks/forgotten/")
    page.get_by_role("link", name="Forget a subject or a value").click()
    page.get_by_label("Value or subject").fill("buyer1@example.com")
    assert_accessible(page)
    page.get_by_role("button", name="Find it").click()
    page.get_by_role("cell", name="buyer1@example.com").wait_for()
    assert_accessible(page)
    page.get_by_role("button", name="Forget it for good").click()
    page.get_by_text("0% scanned").wait_for()
    assert_accessible(page)
    while erasure.process_due_batch():
        pass
    page.get_by_text("Forgotten. It was in 1 run").wait_for()
    assert (shop.bank.trajectories.count(), shop.bank.trajectories.filter(task__contains="buyer1").count()) == (5, 0)
