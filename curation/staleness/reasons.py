from typing import Any, NamedTuple

from memory.models import Memory

UNUSED_REASON = "unused"
# Message templates by `state_reason`, formatted with `state_evidence`.
STALE_REASONS = {
    "failures": "Its last {count} attested outcomes were failures.",
    "harmful": "Runs succeeded {with_note:.0%} of the time with its note, and {without_note:.0%} without.",
    "tool_gone": "Newer runs no longer have the tool {tool}.",
    "command_gone": "A newer run shows that {command} no longer exists.",
    "parameters": "The parameters of {tool} have changed.",
    "result_path": "Results of {tool} no longer have {path}.",
    "control": 'Pages no longer have the control "{control}".',
    "replaced": "Runs given its note succeed by a newer procedure instead.",
    "retired": "{author} retired the tool {tool}.",
    UNUSED_REASON: "It has been neither recalled nor confirmed by a run for {days} days. It is still served.",
}


class StalenessFault(NamedTuple):
    reason: str
    evidence: dict[str, Any]


def explain_staleness(memory: Memory) -> str:
    """A sentence that explains `state_reason`, or "" if it is not a staleness reason."""
    try:
        evidence = memory.state_evidence
        names = {"tool": evidence["operation"]} if evidence.get("operation") else {}
        return STALE_REASONS[memory.state_reason].format_map(evidence | names)
    except KeyError:
        return ""
