"""Retention policies: pruning on a schedule."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from banks.errors import RequestRefusedError
from curation.audit import change_log
from curation.models import Alteration, Change, ChangeAction, Policy
from curation.retention import archive_purge, memory_filters
from curation.retention.memory_filters import Criteria
from memory.models import Memory, MemoryState

CONDITION_FIELDS = ("reason", "record", "unused_days", "tool", "scope", "metadata")
RUN_INTERVAL = timedelta(days=1)
# Policies skip a restored memory for this long, or the next daily run would archive it again.
RESTORE_GRACE_PERIOD = timedelta(days=30)


def get_criteria(policy: Policy) -> Criteria:
    """Raises RequestRefusedError."""
    criteria = memory_filters.parse_criteria({name: getattr(policy, name) for name in CONDITION_FIELDS})
    if criteria == Criteria():
        raise RequestRefusedError("Give at least one condition, or the policy would archive every memory.")
    memory_filters.filter_memories(Memory.objects.none(), criteria)
    return criteria


@transaction.atomic
def save_policy(*, policy: Policy, author: str) -> Change:
    """Raises RequestRefusedError."""
    old_policy = Policy.objects.filter(pk=policy.pk).first()
    lines = [f"- {_describe_policy(old_policy)}"] if old_policy else []
    diff = "\n".join([*lines, f"+ {_describe_policy(policy)}"])
    policy.save()
    summary = f"{'Changed' if old_policy else 'Added'} the retention policy “{policy}”"
    return change_log.log_change(policy.bank_id, author, ChangeAction.POLICY, summary, diff=diff)


@transaction.atomic
def delete_policy(*, policy: Policy, author: str) -> Change:
    summary = f"Deleted the retention policy “{policy}”"
    change = change_log.log_change(
        policy.bank_id, author, ChangeAction.POLICY, summary, diff=f"- {_describe_policy(policy)}"
    )
    policy.delete()
    return change


def _describe_policy(policy: Policy) -> str:
    return f"{get_criteria(policy)} ({'on' if policy.enabled else 'off'})"


def _get_target_memories(policy: Policy) -> QuerySet[Memory]:
    restored = Alteration.objects.filter(
        change__bank=policy.bank_id,
        change__created__gte=timezone.now() - RESTORE_GRACE_PERIOD,
        before__state=MemoryState.ARCHIVED.value,
    )
    return memory_filters.get_matching_memories(bank=policy.bank, criteria=get_criteria(policy)).exclude(
        pk__in=restored.values("memory")
    )


def plan_policy(*, policy: Policy) -> archive_purge.Plan:
    return archive_purge.plan_prune(memories=_get_target_memories(policy))


@transaction.atomic
def run_policy(*, policy: Policy, token: str = "") -> list[Change]:
    """If `token` is given, archives exactly that dry run's plan or raises VersionConflictError."""
    memories = Memory.objects.filter(
        pk__in=list(change_log.lock_memories(_get_target_memories(policy)).values_list("pk", flat=True))
    )
    plan = archive_purge.plan_prune(memories=memories)
    author, reason = f"policy “{policy}”", str(get_criteria(policy))
    changes = archive_purge.prune_memories(memories=memories, author=author, token=token or plan.token, reason=reason)
    Policy.objects.filter(pk=policy.pk).update(last_run=timezone.now(), last_archived=len(plan.memories))
    return changes


def get_due_policies() -> QuerySet[Policy]:
    return Policy.objects.filter(Q(last_run=None) | Q(last_run__lt=timezone.now() - RUN_INTERVAL), enabled=True)
