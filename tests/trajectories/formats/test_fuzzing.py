"""Fuzz tests: a mutated trace yields serializable runs or a `FormatError`, never another exception."""

import copy
import gzip
import random

import msgspec
import pytest

from tests.support.runs.trace_samples import NOTE, SAMPLES
from tests.support.trace_reading import encode_jsonl
from trajectories.formats import FormatError, ReadLimits, ReadProblem, read_body, read_path
from trajectories.run import Run

ITERATION_COUNT = 150
ENCODERS = {
    "utf-8": str.encode,
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode(), mtime=0),
}
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    10**40,
    1.5,
    1e300,
    float("nan"),
    "",
    "\x00",
    "\ud800",
    "{",
    "[[]]",
    "{'a': {1}}",
    "²",
    "tool",
]
EDGE_CASE_VALUES += [
    [],
    [[]],
    [None],
    [{}],
    ["a", "b"],
    {},
    {"type": []},
    {"a.b": 1},
    "```bash\nls",
    "Action: f(0x_)",
    NOTE,
]


def iter_locations(value):
    """Yield (container, key) for every nested item of `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_locations(value[key])


def mutate_records(records, rng):
    records = copy.deepcopy(records)
    for _ in range(rng.randint(1, 3)):
        locations = list(iter_locations(records)) or [([0], 0)]
        (parent, key), (other, other_key) = rng.choice(locations), rng.choice(locations)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(EDGE_CASE_VALUES) if rng.random() < 0.8 else other[other_key])
    return records


def assert_serializable(runs):
    assert all(run.task for run in runs)
    assert msgspec.json.decode(msgspec.json.encode(runs), type=list[Run]) == runs


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_values_yield_serializable_runs_or_a_format_error(name):
    rng, accepted_count = random.Random(name), 0
    for _ in range(ITERATION_COUNT):
        try:
            runs = read_body(encode_jsonl(mutate_records(SAMPLES[name][0], rng)).encode(), ReadLimits())
        except FormatError as error:
            assert error.message
        else:
            assert runs
            assert_serializable(runs)
            accepted_count += 1
    assert ITERATION_COUNT // 10 < accepted_count < ITERATION_COUNT


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", SAMPLES)
def test_corrupted_bytes_yield_serializable_runs_or_problems(name, encoding, tmp_path):
    def read_bytes(data):
        (path := tmp_path / "trace.jsonl").write_bytes(data)
        results = list(read_path(path, ReadLimits()))
        return [[result for result in results if isinstance(result, kind)] for kind in (Run, ReadProblem)]

    rng, original_bytes = random.Random(name + encoding), ENCODERS[encoding](encode_jsonl(SAMPLES[name][0]))
    runs, problems = read_bytes(original_bytes)
    assert (len(runs), problems) == (1, [])
    problem_count = 0
    for _ in range(ITERATION_COUNT // 15):
        data = bytearray(original_bytes)
        start = rng.randrange(len(data))
        data[start : start + rng.choice([1, 9, 9999])] = rng.randbytes(rng.randint(0, 3))
        runs, problems = read_bytes(data)
        # A Codex log that is truncated after its header is a valid session with no prompt.
        assert runs or problems or "codex" in name, bytes(data)
        assert_serializable(runs)
        problem_count += len(problems)
    assert problem_count > 0
