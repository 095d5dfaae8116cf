"""Fixtures that request pages, with the test client or in Chromium."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import sync_playwright

from banks.models import Member

CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def create_member_client(bank):
    """Factory for a test client that is signed in as a new member with `role`. `name` defaults to the role."""

    def create_client(role="curator", bank=bank, name=None):
        client = Client()
        client.user = User.objects.create_user(name or role, password="correct horse")
        Member.objects.create(bank=bank, user=client.user, role=role)
        client.force_login(client.user)
        return client

    return create_client


# Module scope: while Playwright runs, its event loop conflicts with other tests.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not on PATH, so the pages are not tested in a browser.")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser, live_server, create_member_client):
    """Function that opens `path` as a new member, or anonymously if `role` is None. A console error fails the test."""
    errors, contexts = [], []

    def open_path(path, role="curator", **member_options):
        contexts.append(context := browser.new_context(base_url=live_server.url))
        if role:
            session = create_member_client(role, **member_options).cookies[settings.SESSION_COOKIE_NAME]
            context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(path)
        return page

    yield open_path
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def assert_accessible():
    """Function that asserts that `page` has no serious or critical axe violation in either colour scheme."""

    def assert_no_violations(page):
        for scheme, rules in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
            page.emulate_media(color_scheme=scheme)
            violations = Axe().run(page, options={"resultTypes": ["violations"], **rules}).response["violations"]
            serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
            summaries = [(violation["id"], [node["html"] for node in violation["nodes"][:3]]) for violation in serious]
            assert summaries == [], page.url

    return assert_no_violations
