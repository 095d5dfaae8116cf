"""The identity of a procedure's job. It depends on that procedure alone, and so not on the order of runs."""

from typing import Any

from memory.consolidation.decisions import find_decisions
from memory.distil.code import sql
from memory.distil.code.quoting import SQL
from memory.procedure import EDIT_OPERATION, PLACEHOLDER, Action, Procedure
from trajectories.analysis.json_values import iter_leaves


def requires_exact_match(procedure: Procedure) -> bool:
    """Whether `procedure` acts in a browser or in Python, where each step relies on the state that the last left."""
    return any(step.control or (step.language == "python" and step.calls) for step in procedure.steps)


def build_identity(procedure: Procedure) -> list[Any]:
    steps = [step for step in procedure.steps if not step.is_incidental] or procedure.steps
    if requires_exact_match(procedure):
        return _build_exact_identity(procedure)
    if any(step.calls for step in procedure.steps):
        return _build_shell_identity(steps, procedure.effects)
    return _build_api_identity(procedure, steps)


def _build_exact_identity(procedure: Procedure) -> list[Any]:
    return [
        [
            (step.id, step.role, step.args, bool(step.loop), bool(step.request_text), _get_control_key(step))
            for step in procedure.steps
        ],
        [(slot.name, slot.origin.kind, slot.origin.step) for slot in procedure.slots],
    ]


def _get_control_key(step: Action) -> str:
    return f"{step.control.role} {step.control.picked_by}" if step.control else ""


def _build_shell_identity(steps: list[Action], all_effects: list[Action]) -> list[Any]:
    """The commands that write, else the edited files, else the queries. A step's id names its command or its file."""
    effects = [step for step in steps if step.role == "effect"] or all_effects
    commands = [step for step in effects if step.calls != EDIT_OPERATION]
    return [sorted({step.id for step in commands or effects or steps}), len(commands) < len(effects)]


def _build_api_identity(procedure: Procedure, steps: list[Action]) -> list[Any]:
    effects = [step for step in steps if step.role == "effect"]
    reads = [step for step in steps if step.role == "read"]
    decisions = find_decisions(procedure)
    effect_keys = list(map(_build_call_key, effects))
    if decisions or any(step.role == "setup" or (step.role == "effect" and step.trigger) for step in steps):
        # In a job that the agent leads, runs differ in their checks and in the order and options of their writes.
        names = {decisions.get(step.id) or step.name for step in effects or reads}
        return ["job", procedure.dialogue, sorted(names)]
    if procedure.dialogue:
        # Data flow is ignored: an id may come from the user in one conversation and from a lookup in another.
        return ["dialogue", sorted(set(effect_keys or map(_build_call_key, reads)))]
    # Refunding an invoice's total is another job than refunding the task's amount.
    fetched_slots = {slot.name for slot in procedure.slots if slot.origin.kind == "step"}
    modes = [(bool(step.loop), bool(step.request_text), _list_parameters(step, fetched_slots)) for step in effects]
    required_reads = _select_required_reads(procedure, reads, effects) if effects else reads
    return [effect_keys, modes, sorted(map(_build_call_key, required_reads))]


def _list_parameters(step: Action, slot_names: set[str]) -> list[str]:
    """The paths of the arguments that use one of `slot_names`."""
    return sorted({path for path, name in step.slot_paths if name in slot_names})


def _build_call_key(step: Action) -> str:
    """The operation and the parameters of `step`, with the structure of any query or URL that it embeds."""
    templates = [
        sql.describe_query(leaf) if SQL.match(leaf) else PLACEHOLDER.sub("", leaf)
        for leaf in iter_leaves([step.args[name] for name in sorted(step.args)])
        if isinstance(leaf, str) and (SQL.match(leaf) or not (step.operation or PLACEHOLDER.fullmatch(leaf))) and leaf
    ]
    return repr((step.tool, step.operation, sorted(step.args), step.by_user, templates))


def _select_required_reads(procedure: Procedure, reads: list[Action], effects: list[Action]) -> list[Action]:
    """The reads that supply a value or that the task names. The rest are exploration or optional checks."""
    written_slots = {name for step in effects for name in step.slots}
    if any(
        slot.name in written_slots and slot.origin.kind in ("agent", "computed") and slot.candidate is None
        for slot in procedure.slots
    ):
        return reads  # the agent composed a value, and any read may have informed it
    source_ids = {slot.origin.step for slot in procedure.slots}
    task_slots = {slot.name for slot in procedure.slots if slot.origin.kind == "task"} - written_slots
    return [step for step in reads if step.id in source_ids or not task_slots.isdisjoint(step.slots)]
