"""Request and response schemas of the recall API."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from memory.procedure import Evidence, OriginKind
from trajectories.run import Step

DEFAULT_MAX_TOKENS = 1_000


class Query(Struct, kw_only=True, omit_defaults=True):
    task: Annotated[str, Meta(description="Required, unless `messages` is given.")] = ""
    observation: Annotated[str, Meta(description="What the agent sees first.")] = ""
    tools: Annotated[list[str | dict[str, Any]] | None, Meta(description="Names or schemas.")] = None
    scope: Annotated[str, Meta(max_length=500)] = ""
    max_tokens: Annotated[int, Meta(ge=1, le=100_000)] = DEFAULT_MAX_TOKENS
    messages: Annotated[list[Any], Meta(description="The run so far.")] = []


class ParsedQuery(Struct, kw_only=True):
    """A validated and redacted query."""

    task: str
    observation: str = ""
    tools: frozenset[str] | None = None
    # The enum values in the schemas of `tools`, by tool and then by parameter.
    tool_enums: dict[str, dict[str, list[str]]] = {}
    max_tokens: int = DEFAULT_MAX_TOKENS
    previous_steps: list[Step] = field(default_factory=list, name="so_far")


class NoteStep(Struct, kw_only=True):
    tool: str | None
    args: dict[str, Any]
    text: str
    changes: bool = False
    operation: Annotated[str, Meta(description="What the arguments of a generic `tool` choose.")] = ""
    conditional: Annotated[bool, Meta(description="A run may skip it; `text` gives the condition.")] = False
    control_label: Annotated[str, Meta(description="Part of the label of the page control that it acts on.")] = ""
    evidence: list[Evidence]


class From(Struct, omit_defaults=True):
    kind: OriginKind
    tool: str | None = None
    path: str | None = None
    operation: str = ""


class Binding(Struct):
    name: str
    value: Any
    origin: From = field(name="from")
    evidence: list[Evidence] = []


class Line(Struct, kw_only=True, omit_defaults=True):
    """A condition, verification, pitfall or hint. An assertion on a result field sets `tool`, `path` and `value`."""

    text: str
    tool: str | None = None
    path: str | None = None
    value: str | None = None
    # For a condition, the tool that must not be called unless the condition is satisfied.
    guards: str | None = None
    # The operations of `tool` and `guards`, if they are generic tools.
    operation: str = ""
    guarded_operation: str = ""
    # For a hint, whether it is one of the playbook's rules.
    rule: bool = False
    evidence: list[Evidence]


class Note(Struct, kw_only=True):
    """`text` is rendered from the other fields."""

    text: str
    title: str = ""
    run_count: Annotated[int, Meta(description="The verified runs behind it.")] = 0
    recall_id: str = ""
    in_progress: Annotated[bool, Meta(description="`workflow` omits steps that the run has taken.")] = False
    shortened: Annotated[bool, Meta(description="`workflow` omits steps to fit `max_tokens`.")] = False
    workflow: list[NoteStep]
    bindings: list[Binding]
    binding_instructions: Annotated[list[str], Meta(description="How to obtain the bindings with no value.")] = []
    conditions: list[Line] = []
    verification: list[Line] = []
    pitfalls: list[Line] = []
    hints: list[Line] = []
    # Verbatim parts of the task that no memory covers.
    uncovered: list[str] = []
    excluded: Annotated[list[str], Meta(description="The steps that are left out because the task says so.")] = []


class Source(Struct):
    memory: str
    trajectory: Annotated[str, Meta(description="The run's id if the key may read the run, or else `reference`.")]
    score: float
    # True until there are enough attested outcomes. After that, `record` is the estimated success rate.
    probation: bool = True
    record: float | None = None
    reference: Annotated[str, Meta(description="The opaque name by which `evidence` cites the run.")] = ""


class Answer(Struct, kw_only=True):
    id: str
    # "matched", or the reason that there is no note.
    reason: str
    detail: str = ""
    # The probability that the best candidate is correct, with or without a note.
    score: float = 0.0
    writer: str | None = None
    note: Note | None = None
    sources: list[Source] = []
    hints: list[Line] = []
