"""The intermediate form of a note: steps from one or more memories, with the current task's values."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from memory.distil.code.quoting import fill_template
from memory.procedure import PLACEHOLDER, Action, Slot, StepAssertion, format_placeholder
from reuse.schemas import Line
from trajectories.analysis.json_values import map_strings

# Starts a verification line that corrects a step, which is wrong without it.
WARNING_PREFIX = "This task says"


class NotePlan(Struct, kw_only=True):
    """Step ids and slot names are unique within a plan, across its source memories."""

    titles: list[str] = []
    run_count: int = 0
    steps: list[Action] = []
    slots: dict[str, Slot] = {}
    # By slot name: the bound value, or the candidate values if the binding is ambiguous.
    values: dict[str, Any] = {}
    ambiguous_values: dict[str, list[str]] = {}
    # The slots that were bound from the observation or the previous steps.
    observed_slots: set[str] = set()
    identification_tools: set[str] = set()
    conditions: list[StepAssertion] = []
    verification: list[StepAssertion] = []
    pitfalls: list[StepAssertion] = []
    hints: list[Line] = []
    uncovered: list[str] = []
    # The steps that the task excludes, each with the task's words for that.
    excluded_steps: list[tuple[Action, str]] = []
    # By id, the steps omitted because the run has completed them or they exceed the token budget.
    omitted_steps: dict[str, Action] = {}
    in_progress: bool = False
    shortened: bool = False
    # Whether dispatched calls and binding sources are abbreviated, which omits no information.
    is_compact: bool = False

    def get_step(self, step_id: str) -> Action | None:
        return next((step for step in self.steps if step.id == step_id), None)

    def get_unbound_slots(self) -> list[Slot]:
        """Return the slots that the steps use and that have no value, in order of use."""
        names = dict.fromkeys(name for step in self.steps for name in step.slots)
        return [self.slots[name] for name in names if name not in self.values]


def add_trigger(step: Action, trigger: str) -> Action:
    return replace(step, trigger=f"{step.trigger} and {trigger}" if step.trigger else trigger)


def substitute_placeholders(template: Any, values: dict[str, Any], language: str = "") -> Any:
    """Substitute in a single pass, so that a value that resembles a placeholder is not expanded."""

    def fill_string(text: str) -> Any:
        full_match = PLACEHOLDER.fullmatch(text)
        return values.get(full_match[1], text) if full_match else fill_template(text, values, language)

    return map_strings(template, fill_string)


def rename_placeholders(template: Any, names: dict[str, str]) -> Any:
    def rename_in_string(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: format_placeholder(names.get(match[1], match[1])), text)

    return map_strings(template, rename_in_string)
