"""Applies the newest evidence on whether a scope's commands and operations exist to its memories and hints."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from curation.staleness.availability import Invocation, has_missing_error, iter_availability, list_step_invocations
from curation.staleness.environment_requirements import EnvironmentSnapshot
from curation.staleness.reasons import StalenessFault
from memory.models import Hint, Memory

MISSING_REASON = "command_gone"
_MAX_MISSING = 200


class MissingInvocation(NamedTuple):
    invocation: Invocation
    snapshot: EnvironmentSnapshot
    step: int

    def to_fault(self) -> StalenessFault:
        evidence = {"command": self.invocation.name, "tool": self.invocation.tool, "step": self.step}
        return StalenessFault(
            MISSING_REASON, evidence | {"runs": [self.snapshot.external_id], "run": self.snapshot.run_id}
        )


def find_missing_invocations(snapshots: Sequence[EnvironmentSnapshot]) -> list[MissingInvocation]:
    """Return what was missing at its latest use. `snapshots` are verified runs of one scope, newest first."""
    missing: dict[Invocation, MissingInvocation] = {}
    for snapshot in reversed(snapshots):
        if missing or has_missing_error(snapshot.run):
            for invocation, is_available, step in iter_availability(snapshot.run):
                if is_available:
                    missing = {key: entry for key, entry in missing.items() if not key.matches(invocation)}
                elif invocation in missing or len(missing) < _MAX_MISSING:
                    missing[invocation] = MissingInvocation(invocation, snapshot, step)
    return list(missing.values())


def find_used_invocation(memory: Memory, missing: Iterable[MissingInvocation]) -> MissingInvocation | None:
    invocations = _list_invocations(memory)
    return next((entry for entry in missing if any(map(entry.invocation.matches, invocations))), None)


def is_resolved(memory: Memory, snapshots: Sequence[EnvironmentSnapshot]) -> bool:
    """Whether the stale `memory` no longer uses the cited command, or a run after the cited one shows it working."""
    evidence = memory.state_evidence
    cited = Invocation(evidence.get("command", ""), evidence.get("tool", ""))
    return not any(map(cited.matches, _list_invocations(memory))) or any(
        availability.is_available and cited.matches(availability.invocation)
        for snapshot in snapshots
        if snapshot.run_id > evidence.get("run", 0)
        for availability in iter_availability(snapshot.run)
    )


def _list_invocations(memory: Memory) -> list[Invocation]:
    return [invocation for step in memory.compiled.procedure.steps for invocation in list_step_invocations(step)]


def withdraw_hints(bank_id: int, scope: str, missing: Sequence[MissingInvocation]) -> None:
    """Empty the hints that name a missing command. The next run that confirms such a hint recomputes its text."""
    names = "|".join(re.escape(entry.invocation.name) for entry in missing)
    # A bare program name may be an English word, so it must be inside a code span.
    in_code = re.compile(rf"(?<![\w.-])(?:{names})(?![\w/-]|\.\w)")
    paths = [entry.invocation.name for entry in missing if "/" in entry.invocation.name]
    hints = Hint.objects.filter(bank_id=bank_id, scope=scope).exclude(text="")
    hint_ids = [
        pk
        for pk, text in hints.values_list("pk", "text")
        if any(map(in_code.search, text.split("`")[1::2])) or any(path in text for path in paths)
    ]
    Hint.objects.filter(pk__in=hint_ids).update(text="")
