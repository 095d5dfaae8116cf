import pytest

from tests.support.runs.trace_samples import ATIF, CALLS, SAMPLES, TASK
from tests.support.trace_reading import get_calls, read_document, read_jsonl
from trajectories.formats import FormatError

ENUM_KEYS = {"role", "type", "source", "run_type", "level"}
STRUCTURAL_KEYS = {"role", "tool_calls", "tool_call_id", "tool_use_id", "arguments", "functionCall", "source_call_id"}


def respell_values(value, respell):
    if isinstance(value, dict):
        return {
            key: respell(item) if key in ENUM_KEYS and isinstance(item, str) else respell_values(item, respell)
            for key, item in value.items()
        }
    return [respell_values(item, respell) for item in value] if isinstance(value, list) else value


def respell_keys(value):
    if isinstance(value, dict):
        return {key.title() if key in STRUCTURAL_KEYS else key: respell_keys(item) for key, item in value.items()}
    return list(map(respell_keys, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("respell", [str.upper, str.lower, str.title])
@pytest.mark.parametrize("name", SAMPLES)
def test_enumerated_values_ignore_letter_case(name, respell):
    [run] = read_jsonl(respell_values(SAMPLES[name][0], respell))
    assert (run.task, get_calls(run)) == (TASK, CALLS)


@pytest.mark.parametrize("name", SAMPLES)
def test_structural_keys_ignore_letter_case(name):
    [run] = read_jsonl(respell_keys(SAMPLES[name][0]))
    assert (run.task, get_calls(run)) == (TASK, CALLS)


def test_an_unknown_atif_source_is_refused():
    with pytest.raises(FormatError, match="'robot'"):
        read_document(ATIF | {"steps": [*ATIF["steps"], {"source": "robot", "message": "Done."}]})


def test_a_claude_code_message_of_an_unknown_record_type_is_read():
    [run] = read_jsonl(record | {"type": "turn"} for record in SAMPLES["claude code"][0])
    assert (run.task, get_calls(run)) == (TASK, CALLS)
