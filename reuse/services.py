"""The recall service, shared by the API, pages and commands."""

import random
from functools import partial

from msgspec.structs import replace

from banks.models import Key, Role
from memory.embeddings import vector_search
from memory.embeddings.encoder import Encoder, Vectors
from memory.embeddings.indexing import select_serving_model
from memory.embeddings.model_loader import get_encoder
from memory.embeddings.representation import SearchHit
from memory.models import Memory
from reuse import recall_log
from reuse.bank_state import BankState, load_bank_state
from reuse.experiments import group_assignment
from reuse.feedback.posterior import MAX_RANKING_BOOST
from reuse.models import Recall, new_recall_id
from reuse.notes import hints, note_pipeline
from reuse.notes.llm import writer
from reuse.notes.token_budget import estimate_tokens
from reuse.query_parsing import parse_query
from reuse.run_id_masking import mask_run_ids
from reuse.schemas import Answer, ParsedQuery, Query, Source
from reuse.selection.selector import REASONS, SearchFunction
from trajectories.factories import create_redactor, get_eraser
from trajectories.serialization import pack_payload, sanitize_for_storage

_MAX_LOGGED_TASK_LENGTH = 2_000
# The fraction of recalls in which a near tie is resolved in favor of the less proven memory.
_EXPLORATION_RATE = 0.1


def handle_recall(*, bank_id: int, query: Query, key: Key | None = None, state: BankState | None = None) -> Answer:
    """Answer `query` and log the recall. Raises FormatError, or its subclass TooLargeError, if it is invalid.

    Passing the `state` that was read with `key` saves a query.
    """
    state = state or load_bank_state(bank_id=bank_id)
    parsed_query = parse_query(query)
    scope = create_redactor().redact_text(query.scope) if query.scope else ""
    access_scope = vector_search.AccessScope(bank_id, scope, key.pk if key else None)
    _, answer = compute_answer(
        access_scope=access_scope, parsed_query=parsed_query, explore=random.random() < _EXPLORATION_RATE, state=state
    )
    policy = state.policy
    answer = group_assignment.assign_group(answer, policy)
    erase = get_eraser(bank_id, state.erasure_count).erase
    row = Recall(
        id=answer.id,
        bank_id=bank_id,
        key=key,
        task=sanitize_for_storage(erase(parsed_query.task)[:_MAX_LOGGED_TASK_LENGTH]),
        scope=erase(scope),
        reason=answer.reason,
        score=answer.score,
        memories=[source.memory for source in answer.sources],
        tokens=estimate_tokens(answer.note.text) if answer.note else 0,
        # Store the full observation, because a check needs every value that the run has observed.
        payload=pack_payload(erase((replace(parsed_query, previous_steps=[], tool_enums={}), answer))),
        control_share=policy.control_share,
        shadow=policy.shadow,
    )
    source_run_ids = [source.trajectory for source in answer.sources]
    may_read_all_runs = key is None or key.has_role(Role.HARNESS)
    posteriors, own_run_ids = recall_log.insert_recall(row, [] if may_read_all_runs else source_run_ids)
    for source in answer.sources:
        if posterior := posteriors.get(source.memory):
            source.probation, source.record = posterior.probation, posterior.success_rate
    visible_answer = group_assignment.get_visible_answer(answer, policy)
    return mask_run_ids(visible_answer, bank_id, source_run_ids if may_read_all_runs else own_run_ids)


def compute_answer(
    *,
    access_scope: vector_search.AccessScope,
    parsed_query: ParsedQuery,
    explore: bool = False,
    state: BankState | None = None,
) -> tuple[note_pipeline.RecallContext, Answer]:
    """Return the context, whose `selection.candidates` holds all scores, and the answer. Logs nothing.

    The answer holds run ids, so it is only for callers that may read every run.
    """
    state = state or load_bank_state(bank_id=access_scope.bank)
    model = select_serving_model(access_scope.bank, state.model_range)
    search = partial(_search_with_exploration if explore else vector_search.search_nearest, access_scope, model=model)
    try:
        return _compute_answer(access_scope, parsed_query, get_encoder(model), search, state)
    except Memory.DoesNotExist:  # a memory's last run was retracted between the search and the load
        return _compute_answer(access_scope, parsed_query, get_encoder(model), search, state)


def _search_with_exploration(access_scope: vector_search.AccessScope, query: Vectors, model: str) -> list[SearchHit]:
    """Negate boosts earned by good outcomes. Negative boosts and the larger boost of a pin are unchanged."""
    hits = vector_search.search_nearest(access_scope, query, model)
    return [
        hit._replace(ranking_boost=-hit.ranking_boost) if 0 < hit.ranking_boost <= MAX_RANKING_BOOST else hit
        for hit in hits
    ]


def _compute_answer(
    access_scope: vector_search.AccessScope,
    parsed_query: ParsedQuery,
    text_encoder: Encoder,
    search: SearchFunction,
    state: BankState,
) -> tuple[note_pipeline.RecallContext, Answer]:
    context = note_pipeline.build_context(
        new_recall_id(), parsed_query, text_encoder, search, vector_search.load_compiled_memory
    )
    context = context._replace(hints=hints.select_rules_and_hints(access_scope, context, state))
    result = note_pipeline.write_note(context, writer.get_writers())
    sources: dict[str, Source] = {}
    for candidate in sorted(
        result.sources, key=lambda source: (source.hit.indexed_request.procedure_features.is_partial, -source.score)
    ):
        hit = candidate.hit
        sources.setdefault(
            hit.memory, Source(hit.memory, hit.indexed_request.procedure_features.trajectory, round(candidate.score, 3))
        )
    scores = [candidate.score for candidate in result.sources or context.selection.candidates if not candidate.veto]
    return context, Answer(
        id=context.recall_id,
        reason=result.reason,
        detail=REASONS.get(result.reason, ""),
        score=round(max(scores, default=0.0), 3),
        writer=result.writer,
        note=result.note,
        sources=list(sources.values()),
        hints=[] if result.note else list(context.hints),
    )
