"""Invariants of every page that is reachable through links and search forms."""

import json
from html.parser import HTMLParser
from urllib.parse import urlencode

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from banks.models import Member
from banks.services import create_key
from curation import staleness
from curation.editing import corrections
from curation.models import Policy
from curation.playbooks import services as playbooks
from curation.retention import retention_policies
from testkit import large_bank
from testkit.crawler import crawl_pages
from trajectories.verdicts import review_queue, rule_sets
from trodden import pipeline
from trodden.demo.seed import generate_sample_runs

MARKUP = "\"'onprobe=1 ></textarea></title><probe onprobe=1>"
# The only page with the content type text/plain.
PLAIN_TEXT_ROUTE = "b/<str:bank>/runs/<int:pk>/steps/<int:number>"


def append_markup(field):
    return f"{field}{MARKUP}"


def build_call_messages(number, tool, args, result):
    function = {"name": append_markup(tool), "arguments": json.dumps(args)}
    return [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": number, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": number, "content": result if isinstance(result, str) else json.dumps(result)},
    ]


def build_task(number):
    return f"Cancel the ticket of user{number}@example.com {append_markup('task')}"


def build_markup_run(number, **overrides):
    ticket = {append_markup("parameter"): f"T-90{number}771", "note": append_markup("argument")}
    lookup_result = {append_markup("field"): f"T-90{number}771", "status": append_markup("result"), "log": MARKUP * 100}
    messages = [
        {"role": "user", "content": build_task(number)},
        *build_call_messages("1", "get_ticket", {"email": f"user{number}@example.com"}, lookup_result),
        *build_call_messages("2", "cancel_ticket", ticket | {"force": True}, f"Error: {append_markup('error')}"),
        *build_call_messages("3", "cancel_ticket", ticket, {"status": append_markup("cancelled")}),
        {"role": "assistant", "content": append_markup("answer")},
    ]
    return {
        **{field: append_markup(field) for field in ("observation", "scope", "subject", "recall")},
        "id": append_markup(f"id{number}"),
        "messages": messages,
        "tools": [
            {"name": append_markup(name), "description": append_markup("description")}
            for name in ("get_ticket", "cancel_ticket")
        ],
        "outcome": {"success": True, "verifier": append_markup("verifier"), "evidence": append_markup("evidence")},
        "metadata": {append_markup("key"): append_markup("value")},
    } | overrides


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names |= {tag, *dict(attrs)}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def markup_bank(bank, ingest_envelopes, create_api_client):
    """A bank with `MARKUP` in every field of its runs and in every user-supplied name."""
    unlabelled_run = build_markup_run(5, outcome=None)
    ingest_envelopes(
        [
            *map(build_markup_run, range(3)),
            build_markup_run(4, outcome={"success": False}),
            unlabelled_run,
            build_markup_run(6),
        ]
    )
    client, author = create_api_client("harness"), append_markup("author")
    for task_text in (build_task(7), append_markup("Book a flight")):
        query = {"task": task_text, "scope": append_markup("scope"), "observation": append_markup("observation")}
        recall_id = client.post("recall", query).json()["id"]
        stale_call = {"tool": append_markup("cancel_ticket"), "args": {append_markup("parameter"): "T-901771"}}
        client.post(f"recalls/{recall_id}/check", {"call": stale_call, "messages": []})
        client.post(f"recalls/{recall_id}/outcome", build_markup_run(0)["outcome"])
    review_queue.reject_run(trajectory=bank.trajectories.last(), author=author, reason=append_markup("reason"))
    pipeline.drain_queues()
    memories = bank.memories.values_list("pk", flat=True)
    corrections.add_corrections(
        bank=bank, memory_ids=memories, task=append_markup("Sing"), scope=append_markup("scope"), author=author
    )
    playbooks.enqueue_search(bank=bank, scope=append_markup("scope"), author=author)
    playbooks.run_queued_searches()
    create_key(bank=bank, role="agent", name=append_markup("name"))
    retention_policies.save_policy(
        policy=Policy(bank=bank, name=append_markup("policy"), scope=append_markup("scope")), author=author
    )
    rules = {"version": 0, "rules": [{"name": append_markup("rule"), "check": "never", "tool": append_markup("tool")}]}
    assert create_api_client("curator").request("PUT", "rules", rules).status_code == 200
    return bank


def collect_page_text(client, start_urls, max_per_kind=1):
    text = ""
    for visit in crawl_pages(client, start_urls, max_per_kind=max_per_kind, search_text=MARKUP):
        assert visit.response.status_code < 400, visit.url
        if visit.kind == PLAIN_TEXT_ROUTE:
            assert visit.response["Content-Type"].startswith("text/plain")
            assert visit.response["X-Content-Type-Options"] == "nosniff"
        elif "html" in visit.response.get("Content-Type", ""):
            page = PageParser(visit.response.text)
            assert [name for name in page.names if "probe" in name] == [], visit.url
            text += page.text
    return text


def test_markup_in_every_trace_field_is_escaped(markup_bank, create_member_client):
    client, query = create_member_client("owner"), urlencode({"task": build_task(8), "scope": append_markup("scope")})
    text = collect_page_text(client, ["/b/main/", f"/b/main/playground?{query}"], max_per_kind=6)
    fields = "id1 task observation scope subject recall get_ticket parameter argument error answer verifier evidence"
    fields += " key value author reason name policy Sing"
    assert [field for field in fields.split() if append_markup(field) not in text] == []

    staleness.retire_tool(bank=markup_bank, tool=append_markup("get_ticket"), author=append_markup("retirer"))
    assert append_markup("retirer") in collect_page_text(client, ["/b/main/"])


def test_markup_is_escaped_in_the_admin(markup_bank):
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))
    assert append_markup("name") in collect_page_text(client, ["/admin/"])


def test_every_page_forbids_inline_script_and_other_origins(populated_bank, create_member_client):
    visits = list(crawl_pages(create_member_client("owner"), ["/b/main/"]))
    assert len(visits) > 30
    for visit in visits:
        assert "default-src 'none'; script-src 'self';" in visit.response["Content-Security-Policy"], visit.url


def test_every_page_of_an_empty_bank_has_an_empty_state(bank, create_member_client):
    visits = {visit.url: visit.response for visit in crawl_pages(create_member_client("owner"), ["/b/main/"])}
    assert [url for url, response in visits.items() if response.status_code >= 400] == []
    for name in ("playground", "playground/corrections", "memories", "runs", "recalls", "tools", "settings/keys"):
        assert 'class="empty"' in visits[f"/b/main/{name}"].text, name


def count_queries(client, url):
    with CaptureQueriesContext(connection) as captured:
        assert client.get(url).status_code < 400
    return len(captured)


def add_settings(bank, number):
    Member.objects.create(bank=bank, user=User.objects.create_user(f"colleague-{number}"))
    create_key(bank=bank, role="agent")
    Policy.objects.create(bank=bank, name=f"policy {number}", unused_days=30)
    rule_sets.save_rules(bank=bank, rules=[], author="curator", expected_version=number)


def test_query_counts_do_not_grow_with_the_bank(bank, create_member_client):
    large_bank.seed_bank(bank, generate_sample_runs()[::3])
    add_settings(bank, 0)
    client = create_member_client("owner")
    query_counts = {visit.url: count_queries(client, visit.url) for visit in crawl_pages(client, ["/b/main/"])}
    large_bank.grow_bank(bank, size=120, memories=30)
    for number in range(1, 5):
        add_settings(bank, number)
    assert bank.trajectories.count() >= 120 and len(query_counts) > 50
    # Up to three attempts, because a TTL cache may have just expired.
    assert [
        page for page, count in query_counts.items() if all(count_queries(client, page) > count for _ in range(3))
    ] == []


def test_a_long_run_is_paginated_and_needs_no_more_queries_than_a_short_one(populated_bank, create_member_client):
    client = create_member_client("viewer")
    large_bank.add_long_runs(populated_bank, 1_000)
    long_url, short_url = (
        f"/b/main/runs/{run.pk}" for run in (populated_bank.trajectories.last(), populated_bank.trajectories.first())
    )
    page = client.get(f"{long_url}?step=975").text
    assert count_queries(client, long_url) <= count_queries(client, short_url)
    assert page.count("<details id=") == 50
    assert '<details id="step-975" class="step call" open>' in page
