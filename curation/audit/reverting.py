"""Reverts a change. A revert is logged as a change of its own, and never overwrites a later change."""

from collections import defaultdict
from collections.abc import Callable

from django.db import transaction

from banks.errors import RequestRefusedError, VersionConflictError
from curation.audit import change_log
from curation.audit.change_log import FieldChanges, format_count
from curation.editing import editor, merge_split
from curation.models import Alteration, Change, ChangeAction
from memory.consolidation import edits
from memory.models import Memory, MemoryState
from memory.services import set_state

_IRREVERSIBLE_MESSAGES = {
    ChangeAction.PURGE: "A purge cannot be undone. Import the runs again instead.",
    ChangeAction.FORGET: "Forgetting cannot be undone: the data is erased.",
    ChangeAction.POLICY: "A policy change cannot be reverted. Edit the policy instead.",
    ChangeAction.IMPORT: "An import cannot be reverted. Delete the bank instead.",
}


def is_revertible(change: Change) -> bool:
    """Whether changes with this `act` can be reverted."""
    return change.act not in _IRREVERSIBLE_MESSAGES


@transaction.atomic
def revert_change(*, change: Change, author: str) -> Change:
    """Skips memories that were changed again after `change`. Raises RequestRefusedError."""
    change = Change.objects.select_for_update(no_key=True).get(pk=change.pk)
    if not is_revertible(change):
        raise RequestRefusedError(_IRREVERSIBLE_MESSAGES[ChangeAction(change.act)])
    if existing_revert := Change.objects.filter(reverts=change).first():
        raise VersionConflictError(f"{existing_revert.author} has already reverted change {change.pk}.")
    alterations = list(change.alterations.order_by("memory"))
    if change.act in (ChangeAction.MERGE, ChangeAction.SPLIT):
        memories, diff = merge_split.revert_merge_or_split(change)
        field_changes: FieldChanges = {memory.pk: ({}, {}) for memory in memories}
    elif not alterations:
        raise RequestRefusedError(f"The memories of change {change.pk} have been purged.")
    elif not alterations[0].after:
        raise RequestRefusedError("A reverted merge or split cannot be restored. Merge or split the memories again.")
    elif "edits" in alterations[0].after:
        field_changes, diff = _revert_each(alterations, _revert_edits)
    elif "reviewed" in alterations[0].after:
        field_changes, diff = _revert_each(alterations, _revert_review)
    else:
        field_changes, diff = _revert_pin_or_state(change, alterations)
    skipped_count = len(alterations) - len(field_changes)
    summary = f"Reverted: {change.summary}" + (
        f", but for {format_count(skipped_count, 'memory')} changed since" if skipped_count else ""
    )
    return change_log.log_change(
        change.bank_id, author, ChangeAction.REVERT, summary, field_changes, diff=diff, reverts=change
    )


def _revert_each(
    alterations: list[Alteration], revert: Callable[[Alteration], tuple[FieldChanges, str]]
) -> tuple[FieldChanges, str]:
    """A change of one memory has several `alterations` if re-derivation has divided that memory's runs since."""
    field_changes: FieldChanges = {}
    diffs, conflicts = [], []
    for alteration in alterations:
        try:
            memory_changes, diff = revert(alteration)
        except VersionConflictError as conflict:
            conflicts.append(conflict)
        else:
            field_changes |= memory_changes
            diffs.append(diff)
    if not field_changes:
        raise conflicts[0]
    return field_changes, "\n".join(dict.fromkeys(filter(None, diffs)))


def _revert_edits(alteration: Alteration) -> tuple[FieldChanges, str]:
    """Preserves later edits that have other keys."""
    memory = change_log.lock_memories(Memory.objects.filter(pk=alteration.memory_id)).get()
    stored_edits = memory.edits
    before, after, current = (
        {edits.get_edit_key(edit): edit for edit in edits.parse_edits(serialized)}
        for serialized in (alteration.before["edits"], alteration.after["edits"], stored_edits)
    )
    changed_keys = {key for key in before | after if before.get(key) != after.get(key)}
    if any(current.get(key) != after.get(key) for key in changed_keys):
        raise VersionConflictError("The same part of the memory has been edited since. Revert that edit first.")
    unaffected_edits = [edit for key, edit in current.items() if key not in changed_keys]
    diff = editor.replace_edits(
        memory, [*unaffected_edits, *(edit for key, edit in before.items() if key in changed_keys)]
    )
    return {memory.pk: ({"edits": stored_edits}, {"edits": memory.edits})}, diff


def _revert_review(alteration: Alteration) -> tuple[FieldChanges, str]:
    unchanged = Memory.objects.filter(pk=alteration.memory_id, reviewed=alteration.after["reviewed"])
    if not unchanged.update(reviewed=alteration.before["reviewed"]):
        raise VersionConflictError(f"The memory's review time was updated after change {alteration.change_id}.")
    diff = "+ reviewed" if alteration.before["reviewed"] else "- reviewed"
    return {alteration.memory_id: (alteration.after, alteration.before)}, diff


def _revert_pin_or_state(change: Change, alterations: list[Alteration]) -> tuple[FieldChanges, str]:
    field_name = "pinned" if "pinned" in alterations[0].after else "state"
    memories = change_log.lock_memories(Memory.objects.filter(alterations__change=change))
    current = {pk: (value, title) for pk, value, title in memories.values_list("pk", field_name, "title")}
    revertible = [item for item in alterations if current[item.memory_id][0] == item.after[field_name]]
    if not revertible:
        raise VersionConflictError(f"Every memory of change {change.pk} has had its `{field_name}` changed since.")
    groups: dict[str, list[Alteration]] = defaultdict(list)
    for alteration in revertible:
        groups[change_log.compute_fingerprint(alteration.before)].append(alteration)
    for group in groups.values():
        group_memories, old_values = Memory.objects.filter(pk__in=[item.memory_id for item in group]), group[0].before
        if field_name == "pinned":
            group_memories.update(pinned=old_values["pinned"])
        else:
            state = MemoryState(old_values["state"])
            set_state(
                memories=group_memories,
                state=state,
                reason=old_values["state_reason"],
                evidence=old_values["state_evidence"],
            )
    diff = "\n".join(
        f"{current[item.memory_id][1]}: {field_name} {item.after[field_name]} → {item.before[field_name]}"
        for item in revertible
    )
    return {item.memory_id: (item.after, item.before) for item in revertible}, diff
