"""Detects environment changes in newer runs: a tool, parameter, result field or control that no longer exists."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from itertools import takewhile

from django.db.models import QuerySet

from curation.staleness.environment_requirements import EnvironmentRequirement, EnvironmentSnapshot, iter_requirements
from curation.staleness.reasons import StalenessFault
from memory.models import Memory
from trajectories.models import Status, Trajectory

# The number of consecutive runs that must fail a requirement. A direct run was served the memory's note, so it is much
# stronger evidence than an unrelated run.
MIN_DIRECT_RUNS = 3
MIN_INDIRECT_RUNS = 20
# Thresholds on the Jaccard similarity of two runs' tool sets.
_RELATED_AGENT_SIMILARITY, _SAME_AGENT_SIMILARITY = 0.5, 0.75
_WINDOW_BYTES = 32 << 20


def load_snapshots(runs: QuerySet[Trajectory], limit: int) -> list[EnvironmentSnapshot]:
    """The latest `limit` of `runs`, newest first. Runs that are private to an agent key are not trusted."""
    trusted_runs = runs.filter(superseded=False, private_to=None).exclude(status__in=[Status.REJECTED, Status.PENDING])
    run_ids: list[int] = []
    total_bytes = 0
    for pk, size in trusted_runs.order_by("-pk").values_list("pk", "size")[:limit]:
        if total_bytes < _WINDOW_BYTES or len(run_ids) < MIN_DIRECT_RUNS:
            run_ids.append(pk)
            total_bytes += size
    rows = Trajectory.objects.with_payload().filter(pk__in=run_ids).order_by("-pk")
    return [EnvironmentSnapshot(row.pk, row.external_id, row.scope, row.created, row.run) for row in rows]


def _detect_unmet_requirement(
    requirement: EnvironmentRequirement, snapshots: Iterable[EnvironmentSnapshot], min_run_count: int
) -> StalenessFault | None:
    """A fault if the newest `min_run_count` conclusive `snapshots` all fail `requirement`."""
    unmet_run_ids: list[str] = []
    for snapshot in snapshots:
        is_met = snapshot.check_requirement(requirement)
        if is_met:
            break
        if is_met is False:
            unmet_run_ids.append(snapshot.external_id)
            if len(unmet_run_ids) == min_run_count:
                return StalenessFault(requirement.reason, requirement.to_evidence() | {"runs": unmet_run_ids})
    return None


def detect_direct_fault(memory: Memory, snapshots: Sequence[EnvironmentSnapshot]) -> StalenessFault | None:
    """`snapshots` are of runs whose recall selected `memory`."""
    for requirement in iter_requirements(memory.compiled.procedure):
        if fault := _detect_unmet_requirement(requirement, snapshots, MIN_DIRECT_RUNS):
            return fault
    return None


class EnvironmentScanner:
    """Checks memories' requirements against a bank's latest runs, regardless of those runs' tasks."""

    def __init__(self, snapshots: Sequence[EnvironmentSnapshot]) -> None:
        self.snapshots = snapshots
        self._get_tool_names = cache(_load_tool_names)
        self._get_unmet_snapshots = cache(self._find_unmet_snapshots)

    def _find_unmet_snapshots(self, requirement: EnvironmentRequirement, scope: str) -> list[EnvironmentSnapshot]:
        # An unscoped memory serves every scope, so a requirement that is unmet in one scope is weak evidence.
        in_scope = (snapshot for snapshot in self.snapshots if snapshot.scope == scope)
        conclusive = (snapshot for snapshot in in_scope if snapshot.check_requirement(requirement) is not None)
        return list(takewhile(lambda snapshot: not snapshot.check_requirement(requirement), conclusive))

    def detect_fault(self, memory: Memory, last_confirming_run_id: int, since: datetime) -> StalenessFault | None:
        """Considers only runs after both `last_confirming_run_id` (the memory's latest) and `since`."""
        for requirement in iter_requirements(memory.compiled.procedure):
            if requirement.reason == "control":  # Only a run of the same task is certain to visit the same pages.
                continue
            unmet_snapshots = [
                snapshot
                for snapshot in self._get_unmet_snapshots(requirement, memory.scope)
                if snapshot.run_id > last_confirming_run_id and snapshot.created > since
            ]
            if len(unmet_snapshots) < MIN_DIRECT_RUNS:
                continue
            if fault := self._confirm_fault(requirement, unmet_snapshots, self._get_tool_names(last_confirming_run_id)):
                return fault
        return None

    def _confirm_fault(
        self, requirement: EnvironmentRequirement, unmet_snapshots: list[EnvironmentSnapshot], original_tools: set[str]
    ) -> StalenessFault | None:
        """Agents with different tools share a bank, so only runs with tools like `original_tools` count."""
        is_tool_requirement = requirement.reason == "tool_gone"
        default_similarity = 0.0 if is_tool_requirement else 1.0
        related = [
            snapshot
            for snapshot in unmet_snapshots
            if _compute_tool_similarity(snapshot, original_tools, default_similarity) >= _RELATED_AGENT_SIMILARITY
        ]
        if is_tool_requirement:
            using_new_tools = [
                snapshot
                for snapshot in related
                if _compute_tool_similarity(snapshot, original_tools, default_similarity) >= _SAME_AGENT_SIMILARITY
                and snapshot.calls.keys() & (snapshot.offered_tools.keys() - original_tools)
            ]
            if fault := _detect_unmet_requirement(requirement, using_new_tools, MIN_DIRECT_RUNS):
                return fault
        min_run_count = MIN_DIRECT_RUNS if requirement.reason == "parameters" else MIN_INDIRECT_RUNS
        return _detect_unmet_requirement(requirement, related, min_run_count)

    def is_fault_resolved(self, memory: Memory) -> bool:
        """Whether the latest runs since `memory` became stale meet the requirement that failed."""
        watermark = memory.state_evidence.get("as_of", 0)
        for requirement in iter_requirements(memory.compiled.procedure):
            if requirement.reason == memory.state_reason and _is_cited(requirement, memory):
                results = [
                    snapshot.check_requirement(requirement)
                    for snapshot in self.snapshots
                    if snapshot.run_id > watermark and snapshot.scope == memory.scope
                ]
                latest_results = [result for result in results if result is not None][:MIN_DIRECT_RUNS]
                return len(latest_results) == MIN_DIRECT_RUNS and all(latest_results)
        return False


def _compute_tool_similarity(snapshot: EnvironmentSnapshot, tools: set[str], default: float) -> float:
    """The Jaccard similarity of `tools` and the snapshot's tools, or `default` if either set is empty."""
    if not tools or not snapshot.offered_tools:
        return default
    return len(tools & snapshot.offered_tools.keys()) / len(tools | snapshot.offered_tools.keys())


def _is_cited(requirement: EnvironmentRequirement, memory: Memory) -> bool:
    evidence = memory.state_evidence
    return (requirement.tool, requirement.operation, requirement.path, requirement.control) == tuple(
        evidence.get(key, "") for key in ("tool", "operation", "path", "control")
    )


def _load_tool_names(run_id: int) -> set[str]:
    rows = Trajectory.objects.with_payload().filter(pk=run_id)
    return {tool.name for row in rows for tool in row.run.tools}
