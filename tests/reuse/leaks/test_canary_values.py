"""No value of a source run occurs in any field of a note."""

import msgspec
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.schemas import ParsedQuery
from tests.support.canary_values import ENCODING_STRATEGY, ENCODINGS, STYLES, STYLES_STRATEGY, CanaryValues
from tests.support.runs.canary_runs import OPTIONAL_PARTS, build_api_run, build_browser_run, build_conversation_run

BUILDERS = [build_api_run, build_conversation_run, build_browser_run]


def recall_and_find_leaks(build, styles, encoding, optional_parts, seeds):
    """Return the note for a new task and the canary values in it. A repeated seed is another run of the same task."""
    canary_sets = [CanaryValues(styles, encoding, seed) for seed in seeds]
    runs = [replace(build(canaries, optional_parts), id=f"run-{number}") for number, canaries in enumerate(canary_sets)]
    bank = InMemoryBank(get_encoder(), [indexed for run in runs for indexed in index_run(get_encoder(), run)])
    new_run = build(CanaryValues(styles, encoding, "new"), optional_parts)
    renumbered = new_run.observation.replace("[", "[9")
    note = bank.recall_note(ParsedQuery(task=new_run.task, observation=renumbered, max_tokens=2_000)).note
    content = msgspec.to_builtins(note)
    leaks = {location: value for canaries in canary_sets for location, value in canaries.find_leaks(content).items()}
    elements = [step.args.get("bid", "") for step in (note.workflow if note else [])]
    return note, leaks | {f"element {bid}": bid for bid in elements if bid.isdigit() and f"[{bid}]" not in renumbered}


@pytest.mark.parametrize("build", BUILDERS)
def test_no_canary_value_reaches_a_note(build):
    served = []

    @settings(
        max_examples=60,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(
        STYLES_STRATEGY,
        ENCODING_STRATEGY,
        st.sets(st.sampled_from(OPTIONAL_PARTS)),
        st.lists(st.integers(0, 2), min_size=1, max_size=3),
    )
    def check_example(styles, encoding, optional_parts, seeds):
        note, leaks = recall_and_find_leaks(build, styles, encoding, optional_parts, seeds)
        served.append(note is not None)
        assert not leaks, note.text

    check_example()
    assert sum(served) > 0.7 * len(served), "too few recalls returned a note for the leak check to be meaningful"


@pytest.mark.parametrize("build", BUILDERS)
def test_no_value_style_leaks_with_all_optional_parts(build):
    leaks = {style: recall_and_find_leaks(build, [style], "plain", set(OPTIONAL_PARTS), [0])[1] for style in STYLES}
    assert {style: style_leaks for style, style_leaks in leaks.items() if style_leaks} == {}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("build", BUILDERS)
def test_find_leaks_finds_every_canary_in_the_source_run(build, encoding):
    canaries = CanaryValues(list(STYLES), encoding, 0)
    run = msgspec.to_builtins(build(canaries, set(OPTIONAL_PARTS)))
    assert len(canaries.values) > 12
    assert canaries.find_leaks(run) == canaries.values
