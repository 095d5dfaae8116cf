"""Read-only queries for browsing a bank. Unlike a recall, they include every scope and state."""

from collections import Counter, defaultdict
from typing import NamedTuple
from uuid import UUID

from django.db import connection
from django.db.models import BooleanField, Func, IntegerField, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast
from pgvector import HalfVector
from pgvector.django import HalfVectorField, MaxInnerProduct

from banks.models import Bank
from memory.embeddings.indexing import get_serving_model
from memory.embeddings.model_loader import get_base_encoder
from memory.embeddings.representation import embed_text, normalize_request
from memory.embeddings.vector_search import CONFIGURE_INDEX_SQL
from memory.models import Contribution, Memory, Vector
from memory.origin_labels import ORIGIN_LABELS
from memory.procedure import PLACEHOLDER, Action, Procedure, Slot
from memory.tool_names import get_qualified_name, get_tool_names
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.clauses import parse_text
from trajectories.analysis.operations import find_operation
from trajectories.run import Call
from trajectories.serialization import sanitize_for_storage

_MAX_NEIGHBORS = 100
# Neighbors whose distance exceeds the smallest distance by this much are dropped.
_DISTANCE_MARGIN = 0.25
TOOL_SAMPLE_SIZE = 100

_TOOLS_SQL = """
    SELECT tool, count(*), count(*) FILTER (WHERE state = 'active'), count(*) FILTER (WHERE state = 'stale'), sum(runs)
    FROM memory_memory, unnest(tools) AS tool WHERE bank_id = %s AND runs > 0 AND strpos(lower(tool), lower(%s)) > 0
    GROUP BY tool ORDER BY 2 DESC, tool
"""


class SimilarityMatches(NamedTuple):
    """Both lists are deduplicated and ordered by increasing distance."""

    memory_ids: list[UUID]
    run_ids: list[int]


class ToolSummary(NamedTuple):
    name: str
    memories: int
    active: int
    stale: int
    runs: int


class ParameterSource(NamedTuple):
    """The source of a parameter's value: field `path` of the result of `tool`, or else the label `source`."""

    source: str = ""
    tool: str = ""
    path: str = ""


_CONSTANT_SOURCE = ParameterSource("a constant")


class ToolUsage(NamedTuple):
    """Each source and error is paired with its memory count, in descending order."""

    parameter_sources: dict[str, list[tuple[ParameterSource, int]]]
    errors: list[tuple[str, int]]


def search_similar(*, bank: Bank, text: str) -> SimilarityMatches:
    encoder = get_base_encoder(get_serving_model(bank.pk))
    query = HalfVector(embed_text(encoder, normalize_request(parse_text(text))).sentence_vector)
    # The dimension filter and the cast must match the definition of the partial index.
    vectors = Vector.objects.alias(size=Func("embedding", function="vector_dims", output_field=IntegerField())).filter(
        bank=bank, model=encoder.name, size=encoder.dimensions
    )
    distance = MaxInnerProduct(Cast("embedding", HalfVectorField(dimensions=encoder.dimensions)), query)
    neighbors = (
        vectors.annotate(distance=distance).order_by("distance").values_list("memory", "contribution", "distance")
    )
    neighbors = neighbors.filter(RawSQL(CONFIGURE_INDEX_SQL, [], output_field=BooleanField()))
    rows = sorted(neighbors[:_MAX_NEIGHBORS], key=lambda row: row[2])
    rows = [row for row in rows if row[2] < rows[0][2] + _DISTANCE_MARGIN]
    run_by_contribution = dict(
        Contribution.objects.filter(pk__in=[row[1] for row in rows]).values_list("pk", "trajectory")
    )
    memory_ids = dict.fromkeys(memory_id for memory_id, _, _ in rows)
    run_ids = dict.fromkeys(run_by_contribution[pk] for _, pk, _ in rows if pk in run_by_contribution)
    return SimilarityMatches(list(memory_ids), list(run_ids))


def list_tools(*, bank: Bank, name_substring: str = "") -> list[ToolSummary]:
    with connection.cursor() as cursor:
        cursor.execute(_TOOLS_SQL, [bank.pk, sanitize_for_storage(name_substring)])
        return [ToolSummary(*row) for row in cursor.fetchall()]


def get_memories_using_tool(*, bank: Bank, tool: str) -> QuerySet[Memory]:
    return (
        Memory.objects.with_runs()
        .filter(bank=bank, tools__contains=[sanitize_for_storage(tool)])
        .order_by("-runs", "pk")
    )


def get_tool_usage(*, bank: Bank, tool: str) -> ToolUsage:
    """Aggregates over the `TOOL_SAMPLE_SIZE` memories of `tool` that have the most runs."""
    source_counts: Counter[tuple[str, ParameterSource]] = Counter()
    error_counts: Counter[str] = Counter()
    for memory in get_memories_using_tool(bank=bank, tool=tool).only("packed")[:TOOL_SAMPLE_SIZE]:
        procedure = memory.compiled.procedure
        steps = {step.id: step for step in procedure.steps if tool in get_tool_names(step)}
        source_counts.update({source for step in steps.values() for source in _get_parameter_sources(step, procedure)})
        error_counts.update(
            {pitfall.text.replace("{step}", tool) for pitfall in procedure.pitfalls if pitfall.step in steps}
        )
    by_parameter = defaultdict(list)
    for (parameter, source), count in sorted(source_counts.items(), key=lambda item: (-item[1], item[0])):
        by_parameter[parameter].append((source, count))
    return ToolUsage(dict(by_parameter), sorted(error_counts.items(), key=lambda item: (-item[1], item[0])))


def _get_parameter_sources(step: Action, procedure: Procedure) -> list[tuple[str, ParameterSource]]:
    slots = {slot.name: slot for slot in procedure.slots}
    parameter_sources = []
    for parameter, value in find_operation(Call(step.tool or "", step.args)).args.items():
        names = [name for leaf in iter_leaves(value) for name in PLACEHOLDER.findall(str(leaf)) if name in slots]
        sources = [_get_slot_source(slots[name], step, procedure) for name in names] or [_CONSTANT_SOURCE]
        parameter_sources += [(parameter, source) for source in sources]
    return parameter_sources


def _get_slot_source(slot: Slot, step: Action, procedure: Procedure) -> ParameterSource:
    if slot.constant is not None:
        return _CONSTANT_SOURCE
    if step.control and step.control.slot == slot.name:
        return ParameterSource("a control on the page")
    if slot.origin.kind != "step":
        return ParameterSource(ORIGIN_LABELS[slot.origin.kind].name)
    tool = next((get_qualified_name(other) for other in procedure.steps if other.id == slot.origin.step), None)
    return ParameterSource(tool=tool, path=slot.origin.path) if tool else ParameterSource("an earlier step")
