"""Derives conditions from reads before a side effect, verification from reads after it, and pitfalls from errors."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from memory.distil.limits import ProcedureLimitError
from memory.distil.origins import list_spellings
from memory.distil.output_masking import quote_output, quote_output_for_agreement
from memory.distil.procedure_builder import ProcedureBuilder, extract_scalars
from memory.distil.result_fields import ResultField, names_field
from memory.procedure import StepAssertion
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.lexicon import STATE_WORDS
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.run import Call

_STATE_KEYS = make_word_set("status state stage phase available availability active enabled eligible")
_IDENTIFYING_KEYS = make_word_set("id uid uuid key number code ref reference name title")
_EARLIER_STATE_WORDS = make_word_set("previous old prior original")
_ACKNOWLEDGEMENTS = make_word_set("ok success successful done true")
_MAX_PITFALLS = 3
_MAX_REPORTED_FIELDS = 40


def _is_state(field: ResultField, effect_stems: frozenset[str]) -> bool:
    """Whether `field` is a short label under a key such as `status`, or under a key with one of `effect_stems`."""
    key = split_identifier(field.key)
    if len(field.text) > 30 or not split_words(field.text) or is_identifier(field.text):
        return False
    if _STATE_KEYS.isdisjoint(key):
        return bool(effect_stems & get_content_stems(key)) and STATE_WORDS.issuperset(split_words(field.text))
    return not (field.text.isupper() and len(field.text) == 2 and normalize_text(field.text) not in STATE_WORDS)


def _identifies_record(field: ResultField, identifying_keys: frozenset[str]) -> bool:
    """Whether `field` identifies its record, as an id does. A sender or a list member is only a reference."""
    return (
        "keys" not in field.path
        and not field.path.endswith("[]")
        and not identifying_keys.isdisjoint(split_identifier(field.key))
    )


def _build_state_assertion(
    builder: ProcedureBuilder, step_number: int, field: ResultField, guarded_step_id: str = ""
) -> StepAssertion:
    assertion = StepAssertion(
        step=builder.actions[step_number].id,
        path=field.path,
        value=field.text,
        guards=guarded_step_id,
        allowed=builder.provenance.is_environment_text(field.text),
        evidence=builder.build_evidence(step_number),
    )
    masked_path = builder.provenance.mask_path(field.path)
    if masked_path == field.path:
        return assertion
    return replace(assertion, path=masked_path if names_field(masked_path) else "", withheld=assertion)


def find_state_fields(builder: ProcedureBuilder, step_number: int, call: Call, effect: Call) -> list[ResultField]:
    """Return the state fields in the result of `step_number` for the records that `effect` refers to."""
    source = builder.tracer.results.get(step_number)
    if not source:
        return []
    if not source.parsed_result.is_complete:
        raise ProcedureLimitError(f"the result of step {step_number} is too large to derive conditions from")
    argument_values = {normalize_text(text) for text in extract_scalars(effect.args, limit=None)}
    builder.tracer.budget.spend(operations=len(source.fields) + 4 * len(argument_values))
    effect_stems = get_content_stems(split_identifier(effect.tool)[1:])
    identifying_keys = _IDENTIFYING_KEYS.union(*map(split_identifier, effect.args))
    target_record_ids = {
        field.record_id for field in source.find_fields(argument_values) if _identifies_record(field, identifying_keys)
    }
    if argument_values.isdisjoint(map(normalize_text, extract_scalars(call.args))) and call.args:
        # The read fetched another record, which at most references this one, as an order references its customer.
        target_record_ids -= {field.record_id for field in source.fields if not set(field.path) & set(".[")}
    is_only_record = (not argument_values or effect.by_user) and len({field.record_id for field in source.fields}) == 1
    state_fields = [
        field
        for field in source.fields
        if (field.record_id in target_record_ids or is_only_record) and _is_state(field, effect_stems)
    ]
    if not argument_values or effect.by_user:  # only the effect's tool name indicates the relevant state
        state_fields = [
            field
            for field in state_fields
            if len(effect_stems & get_content_stems(split_identifier(field.key))) >= min(2, len(effect_stems)) > 0
        ]
    text_counts = Counter(path for path, _ in {(field.path, field.text) for field in state_fields})
    return [field for field in state_fields if text_counts[field.path] == 1]


def build_conditions(builder: ProcedureBuilder, calls: dict[int, Call]) -> list[StepAssertion]:
    conditions: dict[tuple[str, str], StepAssertion] = {}
    for effect_step, effect in builder.actions.items():
        if effect.role == "effect":
            for step_number, read in builder.actions.items():
                if step_number < effect_step and read.role == "read":
                    for field in find_state_fields(builder, step_number, calls[step_number], calls[effect_step]):
                        conditions[effect.id, field.path] = _build_state_assertion(
                            builder, step_number, field, effect.id
                        )
    return list(conditions.values())


def build_verification(
    builder: ProcedureBuilder, calls: dict[int, Call], preconditions: list[StepAssertion]
) -> list[StepAssertion]:
    assertions = []
    previous_states = {((condition.withheld or condition).path, condition.value) for condition in preconditions}
    effect_steps = [step_number for step_number, action in builder.actions.items() if action.role == "effect"]
    for effect_step, next_effect_step in zip(effect_steps, [*effect_steps[1:], float("inf")], strict=False):
        verify_steps = [
            read_step
            for read_step, action in builder.actions.items()
            if effect_step < read_step < next_effect_step and action.role == "verify"
        ]
        observed_states = [
            (read_step, field)
            for read_step in [*verify_steps, effect_step]
            for field in find_state_fields(builder, read_step, calls[read_step], calls[effect_step])
        ]
        observed_states += [(effect_step, field) for field in _find_reported_state(builder, effect_step)]
        changed_state = next(
            (
                (read_step, field)
                for read_step, field in observed_states
                if (field.path, field.text) not in previous_states
                if _EARLIER_STATE_WORDS.isdisjoint(split_identifier(field.key))
            ),
            None,
        )
        if changed_state:
            assertions.append(_build_state_assertion(builder, *changed_state))
        # Merging prefers a state, but keeps it only if its path and value may be shown.
        for step_number in [*verify_steps, effect_step]:
            if text := _describe_echo(builder, step_number, effect_step, is_read=step_number != effect_step):
                step_id, evidence = builder.actions[step_number].id, builder.build_evidence(step_number)
                assertions.append(StepAssertion(step=step_id, text=text, evidence=evidence))
                break
    return assertions


def _find_reported_state(builder: ProcedureBuilder, effect_step: int) -> list[ResultField]:
    """Return the state in the write's own result if it has only one, and that says more than "ok"."""
    source = builder.tracer.results.get(effect_step)
    fields = [
        field for field in (source.fields[:_MAX_REPORTED_FIELDS] if source else []) if _is_state(field, frozenset())
    ]
    return fields if len(fields) == 1 and normalize_text(fields[0].text) not in _ACKNOWLEDGEMENTS else []


def _describe_echo(builder: ProcedureBuilder, step_number: int, effect_step: int, *, is_read: bool) -> str:
    """Name the written values that the result of `step_number` repeats. An id only shows which record it is."""
    source = builder.tracer.results.get(step_number)
    slots = [builder.slots[name] for name in dict.fromkeys(builder.actions[effect_step].slots)][:_MAX_REPORTED_FIELDS]
    builder.tracer.budget.spend(characters=len(source.text) * len(slots) if source else 0)
    echoed = [
        slot
        for slot in slots
        for text in slot.source_values[:1]
        if source
        and len(text) > 1
        and any(contains_whole_value(source.normalized_text, spelling) for spelling in list_spellings(text))
    ]
    written = [slot for slot in echoed if not is_identifier(slot.source_values[0])] or (echoed if is_read else [])
    descriptions = " and ".join(dict.fromkeys(slot.description for slot in written[:2]))
    return f"{{step}} {'shows' if is_read else 'returns'} the {descriptions} that you passed." if written else ""


def build_pitfalls(
    builder: ProcedureBuilder, calls: dict[int, Call], source_values: Collection[str]
) -> list[StepAssertion]:
    by_tool = {action.tool: (step_number, action) for step_number, action in builder.actions.items()}
    pitfalls: dict[tuple[str, str], StepAssertion] = {}
    failures = [(step_number, call) for step_number, call in calls.items() if call.error and call.tool in by_tool]
    for step_number, call in failures[:20]:
        successful_step, action = by_tool[call.tool]
        # A "not found" error from a read with a wrong value is not a useful pitfall.
        is_failed_lookup = action.role != "effect" and "not found" in (call.result or "")[:200].lower()
        if is_failed_lookup:
            continue
        result, vocabulary = call.result or "", {call.tool, *action.args}
        fix = _describe_fix(call, calls[successful_step], action.args) if step_number < successful_step else ""
        evidence = builder.build_evidence(step_number)
        pitfall, withheld = (
            StepAssertion(step=action.id, text=_describe_failure(error, fix), error=error, evidence=evidence)
            for error in (
                quote_output(result, source_values, builder.provenance, vocabulary),
                quote_output_for_agreement(result, source_values, vocabulary),
            )
        )
        if withheld.error:
            pitfall.withheld = withheld if withheld != pitfall else None
            pitfalls.setdefault((action.id, withheld.error), pitfall)
    return list(pitfalls.values())[:_MAX_PITFALLS]


def _describe_failure(error: str, fix: str) -> str:
    if error:
        return f'{{step}} has failed with "{error}"{fix}.'
    return f"{{step}} has failed{fix}." if fix else ""


def _describe_fix(failed_call: Call, successful_call: Call, shown_parameters: Collection[str]) -> str:
    if failed_call.args.keys() - successful_call.args.keys():
        return "; pass only the arguments shown"
    changed_names = [
        name
        for name, value in successful_call.args.items()
        if failed_call.args.get(name) != value and name in shown_parameters
    ]
    return f"; correcting {changed_names[0]} fixed it" if len(changed_names) == 1 else ""
