"""Selects the playbook rules and hints that are relevant to a task."""

import threading
from collections.abc import Sequence
from itertools import accumulate

import msgspec
from cachetools import LRUCache, cached
from django.db import connection

from memory.embeddings.vector_search import AccessScope
from reuse.bank_state import BankState
from reuse.leaks.detector import LeakDetector
from reuse.notes import playbook_rules
from reuse.notes.hint_ranking import HintRow, rank_hints
from reuse.notes.note_pipeline import RecallContext, build_leak_detector
from reuse.notes.playbook_rules import PlaybookRule
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import Line
from trajectories.analysis.language.words import get_content_stems, split_identifier

MAX_RULES = 6
_MAX_HINTS = 4
_MAX_HINTS_WITHOUT_NOTE = 6
_MAX_CANDIDATE_HINTS = 40
_TASK_PREFIX_LENGTH = 2_000

# Unscoped runs may come from any environment, so their hints must match a word of the task.
_RELEVANT_HINTS_SQL = """
    SELECT text, subject, topics, runs, evidence::text FROM memory_hint
    WHERE bank_id = %(bank)s AND scope IN ('', %(scope)s) AND text <> ''
        AND (private_to_id IS NULL OR private_to_id = %(key)s)
        AND (topics && %(topics)s::text[] OR (general AND scope <> ''))
    ORDER BY runs DESC, id LIMIT %(limit)s
"""
_PLAYBOOK_SQL = "SELECT source::text FROM reuse_playbook WHERE bank_id = %(bank)s AND {} ORDER BY version DESC LIMIT 1"
_RULES_SQL = f"""SELECT ({_PLAYBOOK_SQL.format("scope = ''")}), ({_PLAYBOOK_SQL.format("scope = %(scope)s")})"""


def select_rules_and_hints(access_scope: AccessScope, context: RecallContext, state: BankState) -> list[Line]:
    """Return rules and then hints, best first, checked for leaks and limited to the query's `max_tokens`."""
    rules = (
        _load_rules(access_scope.bank, access_scope.scope, state.playbook_revision) if state.playbook_revision else []
    )
    lines = _select_rules(rules, context) if rules else []
    if state.may_have_hints(access_scope.scope):
        lines += _select_hints(access_scope, context)
    cumulative_tokens = accumulate(estimate_tokens(line.text) for line in lines)
    return [
        line for line, total in zip(lines, cumulative_tokens, strict=True) if total <= context.parsed_query.max_tokens
    ]


@cached(LRUCache(1_000), lock=threading.Lock())
def _load_rules(bank_id: int, scope: str, playbook_revision: str) -> Sequence[PlaybookRule]:
    """`playbook_revision` is only part of the cache key."""
    with connection.cursor() as cursor:
        cursor.execute(_RULES_SQL, {"bank": bank_id, "scope": scope})
        sources = cursor.fetchone()
    bank_rules, scope_rules = (msgspec.json.decode(source or "[]", type=list[PlaybookRule]) for source in sources)
    return playbook_rules.merge_rules(bank_rules, scope_rules)


def _select_rules(rules: Sequence[PlaybookRule], context: RecallContext) -> list[Line]:
    selected, available_tools = context.selection.selected, context.parsed_query.tools
    required_tools = {tool for candidate in selected for tool in candidate.hit.indexed_request.procedure_features.tools}
    relevant = [
        rule
        for rule in playbook_rules.get_rules_for_tools(rules, required_tools)
        if available_tools is None or rule.tools <= available_tools
    ]
    if not relevant:
        return []
    detector = build_leak_detector(context, selected)
    lines = [Line(text=rule.text, rule=True, evidence=list(rule.evidence)) for rule in relevant[:MAX_RULES]]
    # Checking the joined text is much faster than checking each line, and rarely finds a leak.
    if detector.find_in_text("\n".join(line.text for line in lines)):
        return [line for line in lines if not detector.find_in_text(line.text)]
    return lines


def _select_hints(access_scope: AccessScope, context: RecallContext) -> list[Line]:
    topics = get_content_stems(split_identifier(context.parsed_query.task[:_TASK_PREFIX_LENGTH]))
    with connection.cursor() as cursor:
        cursor.execute(
            _RELEVANT_HINTS_SQL, access_scope._asdict() | {"topics": list(topics), "limit": _MAX_CANDIDATE_HINTS}
        )
        rows = [HintRow(*row) for row in cursor.fetchall()]
    if not rows:
        return []
    lines = [Line(text=hint.text, evidence=hint.citations) for hint in rank_hints(rows, topics, context)]
    # Agreement between runs validates a hint's words, so the detector only has to reject identifiers.
    detector = LeakDetector(source_values=[], request_text=context.parsed_query.task, vocabulary=[])
    max_count = _MAX_HINTS if context.selection.selected else _MAX_HINTS_WITHOUT_NOTE
    return [line for line in lines if not detector.find_in_text(line.text)][:max_count]
