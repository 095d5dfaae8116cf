"""Requests to every route that reference one bank's rows, for the access control tests."""

import json
import re
from contextlib import contextmanager
from copy import deepcopy
from html.parser import HTMLParser
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit
from uuid import UUID

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import resolve

from banks.models import Member
from curation import table_registry
from curation.audit import change_log
from testkit.crawler import crawl_pages, get_routes

FORM_CONTENT_TYPE, JSON_CONTENT_TYPE = "application/x-www-form-urlencoded", "application/json"
_ROUTE_PARAMETER = re.compile(r"\(\?P<\w+>.*?\)|<(?:(\w+):)?(\w+)>")
_WRITE_STATEMENT = re.compile(
    r'\b(?:INSERT INTO|(?<!FOR )(?<!KEY )(?<!DO )UPDATE|DELETE FROM) "?(\w+)"?( SET "last_used")?'
)
_MAX_MUTATED_FIELDS = 10
_MAX_IDS_PER_ROUTE = 2
_BANK_TABLES = table_registry.CONTENT_TABLES | {Member: "bank"}


class RouteRequest(NamedTuple):
    method: str
    url: str
    body: str = ""
    content_type: str = FORM_CONTENT_TYPE

    @property
    def route(self):
        return resolve(urlsplit(self.url).path).route


class RouteResponse(NamedTuple):
    status: int
    text: str
    location: str
    written_tables: set[str]
    # Whether the rows of `watched_bank` differ from `snapshot` after the request.
    changed: bool


@contextmanager
def roll_back_changes(client):
    cookies = deepcopy(client.cookies)
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
    client.cookies = cookies


def snapshot_bank(bank):
    return [
        list(model._base_manager.filter(**{path: bank}).order_by("pk").values_list())
        for model, path in _BANK_TABLES.items()
        if model.__name__ != "Vector"
    ]


def send_request(client, request, watched_bank=None, snapshot=None):
    """Send `request` and roll its changes back, so that every request sees the same state."""
    with roll_back_changes(client):
        with CaptureQueriesContext(connection) as queries:
            response = client.generic(*request)
        statements = [query["sql"] for query in queries if not query["sql"].startswith("SELECT")]
        written_tables = {
            table
            for sql in statements
            for table, is_last_used_update in _WRITE_STATEMENT.findall(sql)
            if not is_last_used_update
        }
        written_tables.discard("django_session")
        changed = bool(watched_bank and written_tables and snapshot_bank(watched_bank) != snapshot)
        text = response.getvalue().decode(errors="replace")
        return RouteResponse(response.status_code, text, response.get("Location", ""), written_tables, changed)


class _FormParser(HTMLParser):
    """Collects a request for each button of each POST form, with every checkbox selected."""

    def __init__(self, url, html):
        super().__init__()
        self.url, self.requests, self.form_action = url, [], None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attributes = {name: value or "" for name, value in attrs}
        if tag == "form" and (attributes.get("method") == "post" or "hx-post" in attributes):
            self.form_action, self.fields, self.buttons = (
                attributes.get("action") or attributes.get("hx-post", ""),
                [],
                [],
            )
        elif self.form_action is not None and tag == "button":
            self.buttons.append(attributes)
        elif self.form_action is not None and tag == "input" and attributes.get("name"):
            self.fields.append((attributes["name"], attributes.get("value", "")))

    def handle_endtag(self, tag):
        if tag == "form" and self.form_action is not None:
            for button in self.buttons or [{}]:
                action = button.get("formaction") or button.get("hx-post") or self.form_action
                button_fields = [(button["name"], button.get("value", ""))] if "name" in button else []
                self.requests.append(
                    RouteRequest("POST", urljoin(self.url, action), urlencode(self.fields + button_fields))
                )
            self.form_action = None


def collect_page_requests(client, bank):
    """Return the requests of the links and forms on the pages of `bank`."""
    requests = {}
    for visit in crawl_pages(client, [f"/b/{bank}/"]):
        if "=" not in visit.kind:
            requests[visit.kind] = RouteRequest("GET", visit.url)
            for form in _FormParser(visit.url, visit.response.getvalue().decode(errors="replace")).requests:
                requests.setdefault((form.route, frozenset(re.findall(r"([a-z_]+)=", form.body))), form)
    return list(requests.values())


def _collect_ids(bank):
    """Return an id from each table of `bank`, grouped by path converter."""
    querysets = [model._base_manager.filter(**{path: bank}).order_by("pk") for model, path in _BANK_TABLES.items()]
    # The latest change to a memory can still be reverted.
    pks = [
        row.pk for row in (bank.changes.exclude(alterations=None).first(), *(rows.first() for rows in querysets)) if row
    ]
    verdicts = table_registry.get_bank_rows(table_registry.runs.Verdict, bank)
    uuids = [
        *bank.memories.values_list("pk", flat=True),
        *verdicts.exclude(ruling=None).values_list("ruling", flat=True),
    ]
    procedures = (
        table_registry.get_bank_rows(table_registry.runs.Assessment, bank)
        .exclude(procedure="")
        .values_list("procedure", flat=True)
    )
    names = [bank.recalls.first().pk, bank.trajectories.first().external_id, *procedures[:1]]
    return {
        "int": list(dict.fromkeys([*(pk for pk in pks if isinstance(pk, int)), 1])),
        "uuid": list(dict.fromkeys([*(pk for pk in pks if isinstance(pk, UUID)), *uuids])),
        "str": names,
        "path": names,
    }


def _build_urls(route, pattern, bank, ids):
    if route.startswith("admin/"):
        model = getattr(getattr(pattern.callback, "model_admin", None), "model", None)
        if model in table_registry.CONTENT_TABLES:
            row = table_registry.get_bank_rows(model, bank).first()
        else:
            row = model._base_manager.first() if model else None
        value = "banks" if "app_label" in route else str(row.pk if row else 1)
        return ["/" + _ROUTE_PARAMETER.sub(value, route).removesuffix("$")]
    route = route.replace("<str:bank>", bank.name)
    first_parameter = _ROUTE_PARAMETER.search(route)
    values = ids[first_parameter[1] or "str"] if first_parameter else [""]
    return ["/" + _ROUTE_PARAMETER.sub("1", _ROUTE_PARAMETER.sub(str(value), route, count=1)) for value in values]


def _build_bodies(bank):
    """Return JSON bodies such that each endpoint that takes or looks up an id accepts at least one."""
    memory, other_memory = bank.memories.served().order_by("pk")[:2]
    run = bank.trajectories.filter(status="review").first()
    versions = {
        "seen": change_log.compute_version(memory),
        "into": str(other_memory.pk),
        "seen_into": change_log.compute_version(other_memory),
        "runs": [],
    }
    bodies = [
        versions | {"edits": [], "success": True, "messages": [], "task": "Renew the loan of the drill."},
        {"where": {"ids": [str(memory.pk)]}},
        {"decision": "reject", "run": run.external_id, "seen": run.verdicts.last().pk},
        {"value": "example.com"},
    ]
    return [json.dumps(body) for body in bodies]


def collect_route_requests(bank, get_client):
    """Return requests to every route, with ids that exist for the authorized client `get_client(route)`."""
    ids, bodies, requests = _collect_ids(bank), _build_bodies(bank), []
    for route, pattern in get_routes().items():
        urls = _build_urls(route, pattern, bank, ids)
        view = getattr(pattern.callback, "view_class", None) if "v1/" in route else None
        methods = [name for name in ("GET", "POST", "PUT", "PATCH", "DELETE") if hasattr(view, name.lower())]
        for method in methods or ["GET", "POST"]:
            for body in bodies if view and method in ("POST", "PUT", "PATCH") else [""]:
                candidates = [
                    RouteRequest(method, url, body, JSON_CONTENT_TYPE if view else FORM_CONTENT_TYPE) for url in urls
                ]
                matches = (
                    request
                    for request in candidates
                    if len(candidates) == 1 or send_request(get_client(route), request).status != 404
                )
                requests += list(islice(matches, _MAX_IDS_PER_ROUTE)) or candidates[:1]
    return requests


def decode_request(request):
    return unquote_plus(request.url + request.body)


def mutate_request_fields(request, invalid_value):
    """Yield a copy of `request` for each query or form field, with that field set to `invalid_value`."""
    path, _, query = request.url.partition("?")
    parts = [parse_qsl(part, keep_blank_values=True) for part in (query, request.body)]
    for field in list(dict(parts[0] + parts[1]))[:_MAX_MUTATED_FIELDS]:
        query, body = (
            urlencode([(name, invalid_value if name == field else value) for name, value in part]) for part in parts
        )
        if field != "csrfmiddlewaretoken":
            yield request._replace(url=f"{path}?{query}", body=body)
