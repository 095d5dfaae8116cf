"""The data model of a distilled procedure.

Fields marked "Source data" hold values of the source run. They are used for matching and never rendered in a note.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trajectories.analysis.language.values import ValueKind

OriginKind = Literal["task", "user", "observation", "step", "computed", "agent"]
# "identify" is a lookup that resolves a user-supplied value to the id that later steps take.
# "setup" prepares the other steps, as unlocking a tool or logging in does. It is not one of the job's side effects.
StepRole = Literal["identify", "setup", "read", "confirm", "effect", "verify", "answer"]
# The step id that all such lookups share, because they are variants of one step.
IDENTIFY = "identify"
# The `calls` of a step that edits a file, whichever tool it uses.
EDIT_OPERATION = "edit file"
PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class Evidence(Struct, frozen=True):
    trajectory: str
    step: int


class Origin(Struct, frozen=True, omit_defaults=True):
    """The source of a slot's value. `step` is an Action's id."""

    kind: OriginKind
    step: str = ""
    path: str = ""
    # Generated advice, such as "the current value plus the task's amount".
    hint: str = ""


class ValueContext(Struct, frozen=True, omit_defaults=True):
    """A value and its surrounding words in a request, used to find its counterpart in another. Source data."""

    text: str
    kind: ValueKind
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    # The value's offset in `Procedure.request_text`, or -1.
    start: int = -1
    # (word index, word count) if the value is one word of a longer name: a surname is (1, 2).
    part: tuple[int, int] | None = None


class Slot(Struct, kw_only=True, omit_defaults=True):
    """A variable that is bound anew for each task. Arguments refer to it as {{name}}."""

    name: str
    origin: Origin
    value_context: ValueContext | None = msgspec.field(default=None, name="cue")
    # The parameter or label that the slot fills. Safe to render.
    description: str = msgspec.field(default="", name="about")
    is_list: bool = msgspec.field(default=False, name="many")
    numeric: bool = False
    # Source data: the values passed, and the alternatives that the interface offered.
    source_values: list[str] = msgspec.field(default_factory=list, name="seen")
    choices: list[str] = []
    # The enum values in the tool's schema.
    options: list[str] = []
    # Source data, until runs of different subjects agree on it: a per-user enum, and `origin.path` before masking.
    withheld_options: list[str] = []
    withheld_path: str = ""
    # Source data: a value that becomes `constant` once runs of different subjects agree on it.
    candidate: Any = None
    # True if the run shows that `candidate` belongs to the environment, so that any independent runs may agree on it.
    is_environment: bool = False
    constant: Any = None


class Control(Struct, kw_only=True, omit_defaults=True):
    """The UI element that a step acts on."""

    role: str
    # Source data, unless `fixed` is true.
    label: str = ""
    fixed: bool = False
    # The renderable prefix of a label that is not fixed: "Edit" for "Edit Blue Kettle".
    label_prefix: str = msgspec.field(default="", name="lead")
    location: str = msgspec.field(default="", name="place")
    # Source data: a non-dictionary label that becomes fixed once independent runs agree on it.
    candidate: str = ""
    # The slot that holds the element, and the slot whose value selects it among similar elements.
    slot: str = ""
    picked_by: str = ""


class Action(Struct, kw_only=True, omit_defaults=True):
    """One step of a procedure. `id` depends only on the step's behaviour, so it is stable across rebuilds."""

    id: str
    tool: str | None
    args: dict[str, Any] = {}
    role: StepRole = "read"
    control: Control | None = None
    # For a step that runs code, the functions or programs that it calls, joined by ", ".
    calls: str = ""
    # For a generic tool, what its arguments choose: a dispatched tool's name, an action, or a method and route.
    operation: str = ""
    # True if it is not part of the job's identity, as a recovery from an error or an optional commit is not.
    is_incidental: bool = False
    # Non-empty if only some runs take it: when to, as a clause that follows "only if". Safe to render.
    trigger: str = ""
    # What preceded it in its run, in the same form. It becomes `trigger` if other runs do not take the step.
    fallback_trigger: str = ""
    # True if the user had to allow it, so that the agent must ask first.
    needs_consent: bool = False
    # The language of the arguments, which determines how a value is quoted inside them.
    language: str = ""
    # A generated or curator-written instruction that supplements the call.
    remark: str = ""
    # Adjacent steps with the same non-empty loop name repeat together.
    loop: str = ""
    by_user: bool = False
    # Source data: the text that requested this side effect. Empty if a tool result triggered it instead.
    request_text: str = msgspec.field(default="", name="asked")
    # The tool whose calls failed until this step ran.
    unblocks: str = ""
    # Ids of earlier steps that this step depends on without taking a value from them.
    dependencies: list[str] = msgspec.field(default_factory=list, name="needs")
    evidence: list[Evidence] = []

    @property
    def name(self) -> str:
        """The control label, operation, called functions or tool name. Safe to render."""
        if self.control:
            return self.control.label if self.control.fixed else self.control.label_prefix
        return self.operation or self.calls or self.tool or ""

    @property
    def slots(self) -> list[str]:
        """The names of the slots that the step uses."""
        selector_slots = [self.control.picked_by] if self.control and self.control.picked_by else []
        return PLACEHOLDER.findall(str(self.args)) + selector_slots

    @property
    def slot_paths(self) -> list[tuple[str, str]]:
        """(argument path, slot name) for each placeholder in `args`."""
        return list(_iter_argument_slots(self.args))


class StepAssertion(Struct, kw_only=True, omit_defaults=True):
    """A condition, verification or pitfall observed at `step`.

    If `path` is set, that field of the step's result equalled `value`. Otherwise `text` describes the assertion, with
    "{step}" as a placeholder for the step.
    """

    step: str
    path: str = ""
    value: str = ""
    text: str = ""
    # For a pitfall, the masked error. Pitfalls with equal `step` and `error` are merged, whatever their remedies.
    error: str = ""
    # For a condition, the id of the side-effect step that it precedes.
    guards: str = ""
    # False while `value` is source data, until runs of different subjects agree on it.
    allowed: bool = True
    # Source data: the assertion with less masked, which replaces it once runs of different subjects agree on it.
    withheld: StepAssertion | None = None
    evidence: list[Evidence] = []


class Procedure(Struct, kw_only=True, omit_defaults=True):
    # Source data: the text that requested the procedure.
    request_text: str = msgspec.field(name="ask")
    title: str = ""
    # The kind of request that it serves, with values as slots. Safe to render.
    use_for: str = ""
    # The main clause of `use_for`, which lists show in place of `title`. Empty after a curator's title. Not for notes.
    request_title: str = ""
    steps: list[Action]
    slots: list[Slot] = []
    conditions: list[StepAssertion] = []
    verification: list[StepAssertion] = []
    pitfalls: list[StepAssertion] = []
    # Whether it was distilled from a conversation, where a request spans several turns.
    dialogue: bool = False
    # Whether it covers only one of several subtasks of its run.
    part: bool = False
    # Literals that the allow-list kept inside arguments, such as a key's name or a command.
    vocabulary: list[str] = []

    @property
    def effects(self) -> list[Action]:
        return [step for step in self.steps if step.role == "effect"]


def format_placeholder(name: str) -> str:
    return f"{{{{{name}}}}}"


def _iter_argument_slots(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_argument_slots(item, f"{path}.{key}")
    elif isinstance(value, str):
        yield from ((path, name) for name in PLACEHOLDER.findall(value))
