"""Indexing and recall raise no exception for arbitrary runs."""

import json

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import ParsedQuery
from trajectories.run import Call, Message, Run, Tool

FRAGMENTS = [
    *[
        *["Cancel", "Update", "Find", "not", "and", "then", "yes", "the", "order", "Anna", "#W1234", "a@b.co"],
        *["5", "0", "-1.5", "1e999", "NaN", "2024-02-30", "²", "٣", "İ", "ß", "订单"],
        "Update",
        "Find",
        "not",
        "and",
        "then",
        "yes",
        "the",
        "order",
        "Anna",
        "#W1234",
        "5",
        "0",
        "-1.5",
        "1e999",
        "NaN",
        "a@b.co",
        "2024-02-30",
        "²",
        "٣",
        "İ",
        "ß",
        "订单",
    ],
    *["", " ", "\n", ".", ",", '"', "'", "\\", "{", "[", "{{x}}", "{{order_id}}", "{step}", "Error:", "Traceback"],
    *["http://[", "https://example.org/a?b=5", "[12] link 'Orders'", "\n[5] button 'Save'", "\n\t[7] textbox ''"],
    *["URL: https://example.org/5\n", "\n[9] alert ''", '- link "Anna" [ref=e1]', "9" * 400, "\0"],
]
TOOLS = [
    "get_order",
    "update_order",
    "cancel_order",
    "find_user",
    "click",
    "fill",
    "goto",
    "select_option",
    "think",
    "finish",
    "_",
    "查询",
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8).map(" ".join)
keys = st.sampled_from(["order_id", "id", "status", "bid", "value", "url", "error", "", "a.b", "[]", "5", "名"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | texts | st.sampled_from([*FRAGMENTS, "12", "7", "e1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
results = st.none() | texts | values.map(json.dumps)
calls = st.builds(
    Call, st.sampled_from(TOOLS), st.dictionaries(keys, values, max_size=3), results, st.booleans(), st.booleans()
)
steps = st.lists(calls | st.builds(Message, st.sampled_from(["user", "assistant"]), texts), max_size=8)
properties = st.dictionaries(keys, values | st.fixed_dictionaries({"enum": values})) | values
tools = st.builds(Tool, st.sampled_from(TOOLS), texts, st.fixed_dictionaries({"properties": properties}))


@settings(
    max_examples=150, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(texts, texts, steps, st.lists(tools, max_size=2), st.integers(0, 3), st.sampled_from([1, 80, 600]))
def test_arbitrary_run_yields_a_note_within_budget_or_a_reason(
    task, observation, run_steps, run_tools, completed_count, max_tokens
):
    task = f"Update the order {task}"
    run = Run(
        format="sample",
        id="odd",
        task=task,
        steps=[Message("user", task), *run_steps],
        observation=observation,
        tools=run_tools,
    )
    parsed_query = ParsedQuery(
        task=task, observation=observation, previous_steps=run_steps[:completed_count], max_tokens=max_tokens
    )
    result = InMemoryBank(get_encoder(), index_run(get_encoder(), run)).recall_note(parsed_query)
    assert (result.reason == "matched") == bool(result.note)
    assert not result.note or estimate_tokens(result.note.text) <= max_tokens
