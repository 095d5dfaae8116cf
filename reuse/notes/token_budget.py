"""Shortens a note to fit its token budget. Write steps, conditions and warnings are never omitted."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from memory.procedure import Action
from reuse.notes.builder import NoteBuilder
from reuse.notes.plan import WARNING_PREFIX, NotePlan
from reuse.notes.rendering import render_note
from reuse.schemas import Line, Note


def estimate_tokens(text: str) -> int:
    """Return a conservative, tokenizer-free estimate. It counts UTF-8 bytes, so it also covers non-Latin scripts."""
    return -(-len(text.encode()) * 2 // 7)


def build_note_within_budget(plan: NotePlan, task: str, recall_id: str, max_tokens: int) -> Note | None:
    for _ in _shorten_incrementally(plan):
        note = render_note(NoteBuilder(plan, task).build_note(recall_id))
        if estimate_tokens(note.text) <= max_tokens:
            return note
    return None


def add_hints(note: Note, hints: Sequence[Line], max_tokens: int) -> Note:
    """Return `note` with the longest prefix of `hints` that fits in `max_tokens`."""
    for count in range(len(hints), 0, -1):
        extended = render_note(replace(note, hints=list(hints[:count])))
        if estimate_tokens(extended.text) <= max_tokens:
            return extended
    return note


def _shorten_incrementally(plan: NotePlan) -> Iterator[None]:
    """Yield once with `plan` unchanged, and again after each reduction of it, lowest priority first."""
    yield
    plan.is_compact = True
    yield
    # Rules precede the other hints. They outrank pitfalls, because they have passed the adoption test.
    rule_count = sum(line.rule for line in plan.hints)
    for optional, min_count in ((plan.hints, rule_count), (plan.pitfalls, 0), (plan.hints, 0)):
        while len(optional) > min_count:
            optional.pop()
            yield
    source_step_ids = {slot.origin.step for slot in plan.get_unbound_slots()} | {
        condition.step for condition in plan.conditions
    }
    # Steps that others depend on, steps with a bound value and the earliest steps are removed last.
    removable = [step for step in plan.steps if step.role in ("identify", "read", "verify", "answer")]
    ranked = sorted(
        enumerate(removable), key=lambda pair: (_compute_step_priority(plan, pair[1], source_step_ids), -pair[0])
    )
    prerequisite_ids = _find_write_prerequisites(plan)
    yield from _omit_steps(plan, [step for _, step in ranked if step.id not in prerequisite_ids])
    plan.verification = [assertion for assertion in plan.verification if assertion.text.startswith(WARNING_PREFIX)]
    yield
    yield from _omit_steps(plan, [step for _, step in ranked if step.id in prerequisite_ids])


def _find_write_prerequisites(plan: NotePlan) -> set[str]:
    """Return the ids of the writes and of the set-up steps and checks that they transitively depend on."""
    step_ids = {step.id for step in plan.steps if step.role in ("effect", "setup") or step.unblocks}
    step_ids |= {condition.step for condition in plan.conditions if condition.guards}
    for step in reversed(plan.steps):
        if step.id in step_ids:
            step_ids.update(step.dependencies)
    return step_ids


def _omit_steps(plan: NotePlan, steps: list[Action]) -> Iterator[None]:
    for step in steps:
        if len(plan.steps) > 1:
            plan.steps.remove(step)
            plan.omitted_steps[step.id] = step
            plan.shortened = True
            yield


def _compute_step_priority(plan: NotePlan, step: Action, source_step_ids: set[str]) -> int:
    is_named = not step.control or (step.control.fixed and bool(step.control.label))
    is_repeated = any(other.name == step.name for other in plan.steps[: plan.steps.index(step)])
    priority = 2 if step.id in source_step_ids else 0
    if any(name in plan.values for name in step.slots):
        priority += 1
    if is_named and not is_repeated:
        priority += 1
    return priority
