import json
import re
from pathlib import Path

import msgspec
import pytest
import skills_ref
from django.core.management import CommandError

from banks.services import create_key, ensure_bank
from curation.playbooks.export import PlaybookExporter
from memory.embeddings.vector_search import AccessScope
from reuse.bank_state import load_bank_state
from reuse.models import Playbook
from reuse.notes import hints, token_budget
from reuse.notes.playbook_rules import PlaybookRule
from reuse.notes.rendering import render_note
from reuse.schemas import Line, Note, ParsedQuery
from reuse.services import compute_answer
from trodden import pipeline
from trodden.demo.scenarios import create_scenario
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs
from trodden.demo.stochastic_agent import create_constrained_scenario, generate_stochastic_run

BASE_RULE = PlaybookRule(text="Call find_member before you change anything.", kind="before", other="find_member")
RENEW_RULE = PlaybookRule(
    text='If list_loans shows loans[].reserved "true", do not call renew_loan for that record.',
    family="renew_loan",
    kind="state",
    other="list_loans",
)
LEND_RULE = PlaybookRule(text="Call list_fees before lend_item.", family="lend_item", kind="before", other="list_fees")


@pytest.fixture
def library(verify_envelopes):
    verify_envelopes(generate_sample_runs()[::3])
    pipeline.drain_queues()


def recall_rule_texts(client, task=EXAMPLE_TASK, **query):
    answer = client.post("recall", {"task": task, **query}).json()
    return [hint["text"] for hint in (answer["note"] or answer)["hints"] if hint["rule"]]


def test_note_includes_family_rules_and_base_rules(create_api_client, library, activate_playbook):
    activate_playbook(BASE_RULE, RENEW_RULE, LEND_RULE)
    note = create_api_client().post("recall", {"task": EXAMPLE_TASK}).json()["note"]
    assert f"\n\nRules\n- {RENEW_RULE.text}\n- {BASE_RULE.text}\n\n" in note["text"]
    assert recall_rule_texts(create_api_client(), "Book a flight to the moon.") == [BASE_RULE.text]
    assert recall_rule_texts(create_api_client(), "Book a flight to the moon.", tools=["book_flight"]) == []
    assert recall_rule_texts(create_api_client(bank="other")) == []


def test_a_family_overrides_the_base_and_a_scope_adds_its_own(create_api_client, library, activate_playbook):
    activate_playbook(BASE_RULE, msgspec.structs.replace(BASE_RULE, family="renew_loan", waived=True))
    activate_playbook(RENEW_RULE, scope="north")
    assert recall_rule_texts(create_api_client()) == recall_rule_texts(create_api_client(), scope="south") == []
    assert recall_rule_texts(create_api_client(), scope="north") == [RENEW_RULE.text]
    assert recall_rule_texts(create_api_client(), "Pay all the unpaid fees of a@example.com.", scope="north") == [
        BASE_RULE.text
    ]


def test_rules_stay_within_the_budget(create_api_client, library, activate_playbook):
    activate_playbook(BASE_RULE, RENEW_RULE)
    full_token_count = token_budget.estimate_tokens(
        create_api_client().post("recall", {"task": EXAMPLE_TASK}).json()["note"]["text"]
    )
    note = create_api_client().post("recall", {"task": EXAMPLE_TASK, "max_tokens": full_token_count - 1}).json()["note"]
    compact_token_count = token_budget.estimate_tokens(note["text"])
    assert compact_token_count < full_token_count
    assert [hint["text"] for hint in note["hints"]] == [RENEW_RULE.text, BASE_RULE.text]
    query = {"task": EXAMPLE_TASK, "max_tokens": compact_token_count - 1}
    note = create_api_client().post("recall", query).json()["note"]
    assert token_budget.estimate_tokens(note["text"]) < compact_token_count
    assert [hint["text"] for hint in note["hints"]] == [RENEW_RULE.text]
    assert recall_rule_texts(create_api_client(), "Book a flight to the moon.", max_tokens=5) == []


def test_leak_detector_drops_a_rule_with_a_source_value(create_api_client, library, activate_playbook):
    item = create_scenario("lend", 4).item
    activate_playbook(
        LEND_RULE, PlaybookRule(text=f"Ask about the {item}."), PlaybookRule(text="Copy in sample1@example.com.")
    )
    assert recall_rule_texts(create_api_client(), "Lend the jigsaw to a@example.com for 3 days.") == [LEND_RULE.text]


def test_cached_playbook_adds_no_query(bank, library, activate_playbook, django_assert_num_queries):
    activate_playbook(BASE_RULE, RENEW_RULE)
    context, _ = compute_answer(access_scope=AccessScope(bank.pk), parsed_query=ParsedQuery(task=EXAMPLE_TASK))
    state = load_bank_state(bank_id=bank.pk)
    with django_assert_num_queries(0):
        assert len(hints.select_rules_and_hints(AccessScope(bank.pk), context._replace(hints=()), state)) == 2


def test_note_rules_improve_the_demo_agent_success_rate(create_api_client, library, activate_playbook):
    activate_playbook(RENEW_RULE)
    seeds, client = (
        [seed for seed in range(90) if create_constrained_scenario(seed).kind == "renew"],
        create_api_client(),
    )
    notes = {
        seed: client.post("recall", {"task": create_constrained_scenario(seed).task}).json()["note"]["text"]
        for seed in seeds
    }
    runs_with_rules = [
        generate_stochastic_run(seed, 0, re.findall(r"^- (.+)", note, re.MULTILINE)) for seed, note in notes.items()
    ]
    runs_without_rules = [generate_stochastic_run(seed, 0) for seed in seeds]
    assert sum(run["outcome"]["success"] for run in runs_with_rules) > sum(
        run["outcome"]["success"] for run in runs_without_rules
    )


def test_add_hints_includes_only_the_hints_that_fit():
    note = render_note(Note(text="", title="Title", run_count=1, recall_id="0" * 16, workflow=[], bindings=[]))
    lines = [Line(text="Look first.", rule=True, evidence=[]), Line(text="Long. " * 50, evidence=[])]
    assert token_budget.add_hints(note, lines, 50).text == note.text.replace("\n\n", "\n\nRules\n- Look first.\n\n")
    assert token_budget.add_hints(note, lines, 5) == note


def test_skill_is_valid_and_contains_no_source_value(library, activate_playbook, run_bank_command, tmp_path):
    activate_playbook(BASE_RULE, RENEW_RULE, LEND_RULE)
    skill_directory = Path(run_bank_command("playbook", "skill", tmp_path).strip())
    assert skills_ref.validate(skill_directory) == []
    assert "renew loan" in skills_ref.read_properties(skill_directory).description
    skill, procedures = ((skill_directory / name).read_text() for name in ("SKILL.md", "references/procedures.md"))
    assert f"## When the task needs renew_loan\n\n- {RENEW_RULE.text}" in skill
    assert "renew_loan(loan_id={{loan_id}}, days={{days}})" in procedures
    assert not re.search(r"example\.com|\d{4}", skill + procedures)


def test_family_export_includes_inherited_rules(library, activate_playbook, run_bank_command):
    activate_playbook(BASE_RULE, RENEW_RULE, LEND_RULE)
    section = run_bank_command("playbook", "agents-md", "--family", "renew_loan")
    assert section.startswith("## main-renew-loan-playbook, version 1\n")
    assert BASE_RULE.text in section
    assert RENEW_RULE.text in section
    assert "renew_loan(" in section
    assert "lend_item" not in section


def test_export_omits_private_and_scoped_procedures(bank, verify_envelopes, run_bank_command):
    bodies = generate_sample_runs()
    verify_envelopes([bodies[0] | {"scope": "north"}])
    verify_envelopes(bodies[-1:], create_key(bank=bank, role="agent")[0])
    pipeline.drain_queues()
    with pytest.raises(CommandError, match="no rules or procedures"):
        run_bank_command("playbook", "agents-md")
    assert "lend_item(" in run_bank_command("playbook", "agents-md", "--scope", "north")


@pytest.mark.parametrize(("name", "scope"), [("図書館", ""), ("A_b---c." + "d" * 56, ""), ("x", '../../etc: "q" #')])
def test_any_bank_and_scope_give_a_valid_skill(db, tmp_path, name, scope):
    source = json.loads(msgspec.json.encode([PlaybookRule(text="Be brisk.", family="a---b")]))
    exporter = PlaybookExporter(Playbook(bank=ensure_bank(name=name), scope=scope, version=1, source=source))
    (tmp_path / exporter.name).mkdir()
    for path, text in exporter.render_skill_files().items():
        (tmp_path / path).write_text(text, "utf-8")
    assert skills_ref.validate(tmp_path / exporter.name) == []


def test_condition_that_guards_two_steps_is_rendered_once(create_api_client, verify_envelopes):
    runs = (generate_stochastic_run(seed, attempt) for seed in range(40) for attempt in range(3))
    verify_envelopes([run for run in runs if run["outcome"]["success"] and "record_briefing" in str(run)])
    pipeline.drain_queues()
    note = create_api_client().post("recall", {"task": "Lend the jigsaw to a@example.com for 3 days."}).json()["note"]
    condition_texts = [line["text"] for line in note["conditions"]]
    assert len(set(condition_texts)) < len(condition_texts)
    assert all(note["text"].count(text) == 1 for text in condition_texts)
