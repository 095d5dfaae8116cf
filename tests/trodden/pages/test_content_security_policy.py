"""`open_page` fails a test on any console error, which includes a CSP violation."""

import pytest
from django.contrib.auth.models import User
from playwright.sync_api import expect

from banks.services import create_key

PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
TIMEOUT_MS = 30_000


@pytest.mark.parametrize("path", ["/b/main/runs", "/b/missing/runs", "/no-such-page"])
def test_pages_allow_no_inline_script_or_style(create_member_client, path):
    assert create_member_client().get(path)["Content-Security-Policy"] == PAGE_POLICY


@pytest.mark.django_db(transaction=True)
def test_admin_works_under_its_policy(bank, open_page):
    page = open_page("/b/main/runs")
    User.objects.update(is_staff=True, is_superuser=True)
    # The audit log has no actions, so its list has the inline <style>.
    for path in ("", "curation/change/", "auth/user/add/", f"banks/bank/{bank.pk}/change/"):
        response = page.goto(f"/admin/{path}")
        assert response.status == 200
        assert "script-src 'self';" in response.headers["content-security-policy"]
    page.get_by_text("Add another Member").click()
    expect(page.locator("#id_members-1-role")).to_be_visible()


@pytest.mark.django_db(transaction=True)
def test_swagger_ui_sends_a_request_under_its_policy(bank, open_page):
    _, secret = create_key(bank=bank, role="agent")
    page = open_page("/api/docs", role=None)
    assert "script-src 'self';" in page.request.get("/api/docs").headers["content-security-policy"]
    page.locator("button.authorize").click()
    page.locator(".auth-container input").fill(secret)
    page.locator(".auth-container button.authorize").click()
    page.locator(".btn-done").click()
    page.locator('[data-path="/api/v1/bank"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"name": "main"', timeout=TIMEOUT_MS)
