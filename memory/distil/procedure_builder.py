"""Converts a run's arguments into templates. Every value becomes a slot unless the allowlist accepts it."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Container
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

from memory.distil.limits import enforce_limit
from memory.distil.origins import ValueTrace, ValueTracer
from memory.distil.result_fields import is_field_name
from memory.procedure import Action, Evidence, Origin, Slot, format_placeholder
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import (
    get_content_stems,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.run import Call, Run

_KEY_PRESS = re.compile(
    r"(?:(?:Control|Ctrl|Alt|Shift|Meta|Cmd|ControlOrMeta)\+)*"
    r"(?:Enter|Return|Tab|Escape|Space|Backspace|Delete|Home|End|Page(?:Up|Down)|Arrow\w{2,5}|F\d\d?|(?<=\+)\w)"
)
_PARAMETER = re.compile(r"[^\W\d][\w.-]{0,63}")
_PAGINATION_WORDS = make_word_set("n limit max page size offset")
# The last word of a parameter whose value chooses what the call does.
_OPERATION_WORDS = make_word_set("action command cmd format method op operation sort subcommand verb")
_MAX_ITEMS = 20
_MAX_OPTIONS = 8
_MAX_RECORD_FIELDS = 60
MAX_SLOTS = 1_000
_MAX_SEPARATE_ITEMS = 4


class ProcedureBuilder:
    """Accumulates the steps and slots of one procedure. `actions` is keyed by step number in the run."""

    def __init__(self, run: Run, tracer: ValueTracer, template_embedded: EmbeddedTemplater | None = None) -> None:
        self.run, self.tracer, self.template_embedded = run, tracer, template_embedded
        self.provenance = tracer.provenance
        self.actions: dict[int, Action] = {}
        self.slots: dict[str, Slot] = {}
        self.vocabulary: list[str] = []
        self._slots_by_value: dict[str, Slot] = {}
        self._step_aliases: dict[int, int] = {}
        self._id_counts: Counter[str] = Counter()
        self._name_counts: Counter[str] = Counter()
        self._schemas = {tool.name: tool.parameters for tool in run.tools}

    def build_evidence(self, step_number: int) -> list[Evidence]:
        return [Evidence(self.run.id, step_number)]

    def generate_step_id(self, *key_parts: str) -> str:
        name = "\n".join(key_parts)
        self._id_counts[name] += 1
        return hashlib.sha256(f"{name}\n{self._id_counts[name]}".encode()).hexdigest()[:10]

    def add_step(
        self, step_number: int, call: Call, args: dict[str, Any], *, label: str = "", **details: Any
    ) -> Action:
        """Add the step for `call`. Add steps in run order, so that each slot's origin step already exists."""
        self.actions[step_number] = Action(
            id=self.generate_step_id(call.tool, label),
            tool=call.tool,
            args=args,
            by_user=call.by_user,
            evidence=self.build_evidence(step_number),
            **details,
        )
        return self.actions[step_number]

    def alias_step(self, step_number: int, target_number: int) -> None:
        """Resolve `step_number` to the step `target_number`, into which its call was collapsed."""
        self._step_aliases[step_number] = target_number

    def get_step_id(self, step_number: int) -> str:
        action = self.actions.get(self._step_aliases.get(step_number, step_number))
        return action.id if action else ""

    def template_arguments(self, step_number: int, call: Call, documented: Container[str] = ()) -> dict[str, Any]:
        """`documented` holds the names that the run's documentation declares as parameters of `call`."""
        schema = self._schemas.get(call.tool, {})
        return {
            name: self.template_value(value, step_number, name, _get_property_schema(schema, name))
            for name, value in call.args.items()
            if value is not None and _PARAMETER.fullmatch(name) and not is_identifier(name)
            if name in documented or self.provenance.is_parameter(name)
        }

    def _is_record(self, value: dict[str, Any], schema: dict[str, Any]) -> bool:
        """Whether the keys of `value` are the names of fields. Otherwise they are data, such as people's names."""
        if len(value) > _MAX_RECORD_FIELDS:
            return False
        undeclared = [key for key in value if not _get_property_schema(schema, key)]
        if not all(_PARAMETER.fullmatch(key) and not is_identifier(key) for key in undeclared):
            return False
        if any(map(self.provenance.is_data_key, undeclared)):
            return False
        # A key of unknown origin counts as a field only beside one that is known to be a field.
        known = [key for key in value if key not in undeclared or self.provenance.is_environment_text(key)]
        return bool(known) and all(key in known or is_field_name(key) for key in undeclared)

    def _are_separate_values(self, items: list[str], step_number: int, name: str) -> bool:
        """Whether `items` need a slot each: passed as a scalar elsewhere, or not adjacent in the task."""
        if len(items) == 1:
            return items[0] in self._scalar_task_arguments
        contexts = [self.tracer.trace_value(item, step_number, name).context for item in items]
        spans = sorted(
            (context.start, context.start + len(context.text)) for context in contexts if context and context.start >= 0
        )
        gaps = [self.run.task[end:start] for (_, end), (start, _) in pairwise(spans)]
        return len(spans) == len(items) and any(get_content_stems(split_words(gap)) for gap in gaps)

    @cached_property
    def _scalar_task_arguments(self) -> set[str]:
        successful_calls = (call for _, call in self.run.iter_calls() if not call.error)
        task_values = {value.text for value in self.tracer.task.parse.values}
        return task_values & {
            value for call in successful_calls for value in call.args.values() if isinstance(value, str)
        }

    def template_value(
        self, value: Any, step_number: int, name: str, schema: dict[str, Any], in_record_list: bool = False
    ) -> Any:
        """Return `value` with placeholders for its values. `in_record_list` is true inside a list of records."""
        if value in ("", [], {}, None):
            return value
        if isinstance(value, dict) and self._is_record(value, schema):
            return {
                key: self.template_value(item, step_number, key, _get_property_schema(schema, key), in_record_list)
                for key, item in value.items()
            }
        if isinstance(value, dict):
            return self.template_mapping(value, step_number, name)
        if isinstance(value, list) and isinstance(value[0], dict):
            records = [record for record in value if isinstance(record, dict)]
            largest_record = max(records, key=len)
            item_schema = _get_property_schema(schema, "[]")
            return [self.template_value(largest_record | value[0], step_number, name, item_schema, in_record_list=True)]
        if (
            isinstance(value, list)
            and len(value) <= _MAX_SEPARATE_ITEMS
            and not in_record_list
            and self._are_separate_values(extract_scalars(value), step_number, name)
        ):
            return [self.template_value(item, step_number, name, _get_property_schema(schema, "[]")) for item in value]
        if isinstance(value, str) and "key" in split_identifier(name) and _KEY_PRESS.fullmatch(value):
            self.vocabulary.append(value)
            return value
        if self.template_embedded and (template := self.template_embedded(self, value, step_number, name)):
            return template
        texts = extract_scalars(value, limit=None)
        trace = self.tracer.trace_value(texts[0], step_number, name) if texts else ValueTrace("agent")
        if trace.kind == "computed" and _is_page_setting(name, texts[0]):
            trace = ValueTrace("agent")
        slot = self.get_or_create_slot(name, texts, trace, is_list=in_record_list or isinstance(value, list))
        slot.numeric = isinstance(value, int | float) and not isinstance(value, bool)
        self._set_options(slot, value, schema)
        if trace.kind in ("agent", "computed"):
            self.propose_constant(slot, value, name)
        # Each record of a list takes one item of the slot, so a list inside a record keeps its brackets.
        placeholder = format_placeholder(slot.name)
        return [placeholder] if in_record_list and isinstance(value, list) else placeholder

    def template_mapping(self, value: dict[str, Any], step_number: int, name: str) -> str:
        """Return one placeholder for a mapping whose keys are data."""
        texts = [*value, *extract_scalars(value, limit=None)]
        trace = self.tracer.trace_value(texts[0], step_number, name)
        # Without a context, no span of a task is bound in place of the whole mapping.
        slot = self.get_or_create_slot(name, texts, trace._replace(context=None), hint="as the keys of a mapping")
        return format_placeholder(slot.name)

    def _set_options(self, slot: Slot, value: Any, schema: dict[str, Any]) -> None:
        enum = schema.get("enum")
        if isinstance(value, bool):
            slot.options = ["true", "false"]
        elif isinstance(enum, list) and value in enum and len(enum) <= _MAX_OPTIONS:
            options = [str(option) for option in enum]
            # A schema can be generated for one user, with that user's payees or addresses as its enum.
            if all(option.isdecimal() or self.provenance.is_environment_text(option) for option in options):
                slot.options = [] if any(map(is_identifier, options)) else options
            elif not any(map(is_identifier, options)):
                slot.withheld_options = options

    def propose_constant(self, slot: Slot, value: Any, name: str, *, is_environment: bool = False) -> None:
        """Let `value`, which was passed for `name`, become the constant of `slot` if runs agree on it.

        `is_environment` says that its position shows it to belong to the environment, as that of a table does.
        """
        text = str(value)
        if not is_environment and self.provenance.is_from_prompt(text):
            if slot.origin == Origin("agent"):
                slot.origin = Origin("agent", hint="take it from your own instructions")
        elif may_be_constant(value):
            name_words = split_identifier(name)
            is_setting = text in ("0", "1") or _is_page_setting(name, text)
            is_operation = bool(name_words) and name_words[-1] in _OPERATION_WORDS and bool(_PARAMETER.fullmatch(text))
            slot.candidate = value
            slot.is_environment = (
                is_environment or is_setting or is_operation or self.provenance.is_environment_text(text)
            )

    def get_or_create_slot(
        self, name: str, texts: list[str], trace: ValueTrace, *, is_list: bool = False, hint: str = ""
    ) -> Slot:
        """Return the slot for the value `texts`. Equal values share a slot across arguments and steps."""
        is_distinctive = bool(texts and (trace.context or len(texts[0]) > 3 or trace.step_number))
        value_key = normalize_text("\n".join(texts)) if is_distinctive else ""
        if value_key in self._slots_by_value:
            return self._slots_by_value[value_key]
        enforce_limit(len(self.slots) + 1, MAX_SLOTS, "distinct values in the steps of its procedure")
        unique_name = base_name = "_".join(split_identifier(name)[:4]) or "value"
        while unique_name in self.slots:
            self._name_counts[base_name] += 1
            unique_name = f"{base_name}_{self._name_counts[base_name] + 1}"
        origin = self.build_origin(trace, hint)
        slot = self.slots[unique_name] = Slot(
            name=unique_name,
            origin=origin,
            withheld_path=trace.path if origin.kind == trace.kind and origin.path != trace.path else "",
            value_context=trace.context,
            description=base_name.replace("_", " "),
            is_list=is_list,
            source_values=[text[:200] for text in texts[: 2 * _MAX_ITEMS]],
        )
        if value_key:
            self._slots_by_value[value_key] = slot
        return slot

    def build_origin(self, trace: ValueTrace, hint: str = "") -> Origin:
        path = self.provenance.mask_path(trace.path)
        if trace.kind != "step":
            return Origin(trace.kind, path=path, hint=hint)
        step = self.get_step_id(trace.step_number)
        return Origin("step", step, path, hint) if step else Origin("agent", hint=hint or "look it up")


# Returns the template of an argument with embedded values, such as a SQL query, or None for any other argument.
type EmbeddedTemplater = Callable[[ProcedureBuilder, Any, int, str], str | None]


def extract_scalars(value: Any, limit: int | None = _MAX_ITEMS) -> list[str]:
    """Return the first `limit` non-blank, non-boolean leaves of `value` as strings, including keys that are data."""
    leaves = iter_leaves(value, include_key=lambda key: not is_field_name(key))
    texts = (str(leaf) for leaf in leaves if not isinstance(leaf, bool))
    return list(islice(filter(str.strip, texts), limit))


def _is_page_setting(name: str, text: str) -> bool:
    """Whether `text` is a page's size or offset. `new_credit_limit` is not one."""
    words = split_identifier(name)
    return text.isdecimal() and not _PAGINATION_WORDS.isdisjoint(words) and (len(words) < 3 or len(text) < 3)


def may_be_constant(value: Any) -> bool:
    """Whether `value` can become a constant if runs agree on it. Ids, personal data and free text cannot."""
    text = str(value)
    if not isinstance(value, str | int | float) or len(text) > 60 or is_identifier(text):
        return False
    return not any(span.kind == "name" and " " in span.text for span in find_values(f"a {text}"))


def _get_property_schema(schema: dict[str, Any], name: str) -> dict[str, Any]:
    properties = schema.get("properties")
    if name == "[]":
        property_schema = schema.get("items")
    else:
        property_schema = properties.get(name) if isinstance(properties, dict) else None
    return property_schema if isinstance(property_schema, dict) else {}
