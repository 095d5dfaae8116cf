"""Builds a bank of any size: the real services create a small one, whose rows are then copied in SQL."""

import math
from itertools import cycle, islice
from typing import Any

from django.core.management.color import no_style
from django.db import connection, models, transaction
from msgspec.structs import replace

from banks.models import Bank
from banks.services import create_key
from curation import table_registry
from curation.audit import change_log
from curation.editing import corrections
from curation.models import Alteration, Change, Policy
from curation.playbooks import services as playbooks
from curation.retention import archive_purge, retention_policies
from memory.models import Contribution, Memory, OldValues, Vector
from memory.services import recompile_memories
from reuse.feedback import counters, outcomes
from reuse.models import Ledger, Recall, Record, Report, Use
from reuse.schemas import Query
from reuse.services import handle_recall
from trajectories import models as stored
from trajectories.factories import get_format_limits
from trajectories.formats import read_objects
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Outcome, Run
from trodden import pipeline
from trodden.demo.scenarios import TASK_TEMPLATES, create_scenario
from trodden.demo.seed import generate_sample_runs

LONG_RUN, LONG_SCOPE = "long-run", "long-source"
_RUN_MODELS = (stored.Trajectory, stored.Outcome, stored.Verdict, stored.Assessment, Contribution, OldValues)
_SCOPE_MODELS = (Memory, Vector, Record, Change, Alteration)
_COPIED_MODELS: tuple[type[models.Model], ...] = (*_RUN_MODELS, Recall, Report, Use, *_SCOPE_MODELS)
_AGE = "{column} - n * 30.0 / {copies} * interval '1 day'"
_SCOPE = "CASE WHEN n <= {scopes} THEN 'team-' || n ELSE '' END"
_MEMORY = "CASE WHEN n <= {scopes} THEN md5({column}::text || n)::uuid ELSE {column} END"
# SQL for the value of each non-id column in a copy. `n` is the copy's number.
_COLUMN_EXPRESSIONS = {
    "external_id": "{column} || '-' || n",
    "digest": "md5({column} || n)",
    "rank": "md5({column} || n)",
    "scope": _SCOPE,
    "created": _AGE,
    "asked": _AGE,
    "memories": f"ARRAY(SELECT {_MEMORY.replace('{column}', 'item')} FROM unnest({{column}}) item)",
    # Equal vectors would share one entry of the index.
    "embedding": "l2_normalize({column} + (SELECT array_agg(random() / 50 - 0.01)::halfvec "
    "FROM generate_series(1, vector_dims({column}))))",
}


def _ingest_runs(bank: Bank, runs: list[Run]) -> None:
    store_runs(bank=bank, runs=runs)
    pipeline.drain_queues()


def seed_bank(bank: Bank, bodies: list[dict[str, Any]] | None = None) -> None:
    """Creates data for every page: runs of each status, recalls with outcomes, changes, a policy and a search."""
    bodies = bodies or generate_sample_runs()
    failed = [body | {"id": f"failed-{body['id']}", "outcome": {"success": False}} for body in bodies[:2]]
    unlabelled = [
        {"id": f"unlabelled-{body['id']}", "messages": body["messages"][:-3]} for body in (bodies[0], bodies[-1])
    ]
    _ingest_runs(bank, read_objects([*bodies, *failed, *unlabelled], get_format_limits()))
    key, _ = create_key(bank=bank, role="harness", name="Test harness")
    tasks = [create_scenario(kind, 100 + number).task for kind in TASK_TEMPLATES for number in range(3)]
    for number, task in enumerate([*tasks, "Book a flight to Oslo.", "Book a flight to Lima."]):
        answer = handle_recall(bank_id=bank.pk, key=key, query=Query(task=task))
        outcomes.report_outcome(key=key, recall_id=answer.id, outcome=Outcome(number % 5 > 0))
    pipeline.drain_queues()
    last_memory = change_log.as_queryset(bank.memories.with_runs().latest("title"))
    archive_purge.prune_memories(
        memories=last_memory, author="curator", token=archive_purge.plan_prune(memories=last_memory).token
    )
    archive_purge.restore_memories(memories=last_memory, author="curator")
    corrections.add_corrections(
        bank=bank, memory_ids=[last_memory.get().pk], task="Close my account.", scope="", author="curator"
    )
    retention_policies.save_policy(policy=Policy(bank=bank, name="Never tried", record="untried"), author="curator")
    playbooks.enqueue_search(bank=bank, scope="", author="curator")
    playbooks.run_queued_searches()


def add_long_runs(bank: Bank, steps: int) -> None:
    """Adds two runs of `steps` steps: LONG_RUN awaits review, and LONG_SCOPE is the only source of its memory."""
    samples = read_objects(generate_sample_runs(), get_format_limits())
    calls = [call for run in samples for _, call in run.iter_calls()]
    body = [samples[0].steps[0], *islice(cycle(calls), steps - 1)]
    review_run = Run(format=samples[0].format, id=LONG_RUN, task=samples[0].task, steps=body)
    renewal = next(run for run in samples if run.id.endswith("renew"))
    reads = [call for call in calls if call.tool.startswith(("find", "list", "search"))]
    padded = [renewal.steps[0], *islice(cycle(reads), steps - len(renewal.steps)), *renewal.steps[1:]]
    _ingest_runs(bank, [review_run, replace(renewal, id=LONG_SCOPE, scope=LONG_SCOPE, steps=padded)])


@transaction.atomic
def grow_bank(bank: Bank, *, size: int, memories: int) -> None:
    """Copies the bank up to `size` runs, with the copies' times spread over 30 days.

    The first copies each get a scope and memories of their own. The rest all join the original memories.
    """
    copies = math.ceil(size / bank.trajectories.count()) - 1
    scopes = min(copies, math.ceil(memories / bank.memories.count()) - 1)
    originals = {
        model: list(table_registry.get_bank_rows(model, bank).values_list("pk", flat=True)) for model in _COPIED_MODELS
    }
    with connection.cursor() as cursor:
        strides = {model: _get_max_id(model) for model in _COPIED_MODELS}
        for model in _COPIED_MODELS:
            fields = [field for field in model._meta.concrete_fields if not field.generated]
            columns = [connection.ops.quote_name(str(field.column)) for field in fields]
            values = [
                _build_copy_expression(field, strides).format(column=column, copies=copies, scopes=scopes)
                for field, column in zip(fields, columns, strict=True)
            ]
            cursor.execute(
                f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) SELECT {', '.join(values)} "
                f"FROM generate_series(1, %s) n, {model._meta.db_table} WHERE {model._meta.pk.column} = ANY(%s)",
                [scopes if model in _SCOPE_MODELS else copies, originals[model]],
            )
        for statement in connection.ops.sequence_reset_sql(no_style(), _COPIED_MODELS):
            cursor.execute(statement)
    bank.memories.filter(pk__in=originals[Memory]).update(runs=models.F("runs") * (1 + copies - scopes))
    for memory in bank.memories.filter(pk__in=originals[Memory]):
        recompile_memories(memory)
    Ledger.objects.filter(bank=bank).update(counted_until=counters.EPOCH)
    counters.roll_up_recalls(bank_id=bank.pk)


def _get_max_id(model: type[models.Model]) -> int:
    if not isinstance(model._meta.pk, models.IntegerField):
        return 0
    return int(model._base_manager.aggregate(highest=models.Max("pk", default=0))["highest"])


def _build_copy_expression(field: models.Field[Any, Any], strides: dict[type[models.Model], int]) -> str:
    """SQL for the field's value in a copy. A row's id and the references to it change alike."""
    target = field.target_field if isinstance(field, models.ForeignKey) else field
    if not (target.primary_key and target.model in strides):
        return _COLUMN_EXPRESSIONS.get(field.name, "{column}")
    if isinstance(target, models.UUIDField):
        return _MEMORY
    return f"{{column}} + n::bigint * {strides[target.model]}" if strides[target.model] else "md5({column} || n)"
