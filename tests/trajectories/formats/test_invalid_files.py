import gzip
import io
import json
import tarfile
import tracemalloc

import pytest

from tests.support.runs.trace_samples import (
    CALLS,
    CHAT,
    INSPECT_SAMPLE,
    SAMPLES,
    TAU,
    build_chat_span,
    build_user_message,
)
from tests.support.trace_reading import encode_jsonl, get_calls, read_directory, read_document, read_jsonl
from trajectories.formats import FormatError, ReadLimits, TooLargeError, find_trace_files, read_body, read_path
from trajectories.formats.archives import zipfile

RUN_JSON = json.dumps({"messages": CHAT})


def write_and_read_file(tmp_path, data, limits=None):
    (file := tmp_path / "runs.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_directory(file, limits)


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_malformed_lines_are_reported_and_valid_lines_are_read(tmp_path):
    runs, problems = write_and_read_file(
        tmp_path,
        f'{RUN_JSON[:30]}\n{RUN_JSON}\n\n{{"messages": 1}}\n'.encode()
        + b'"\xff"\n'
        + f"{RUN_JSON}\n{RUN_JSON[:-9]}".encode(),
    )
    assert (len(runs), [problem.line for problem in problems]) == (2, [1, 4, 5, 7])
    assert "UTF-8" in problems[2].message
    assert str(problems[3]) == f"{tmp_path}/runs.jsonl:7: the JSON is truncated"


def test_truncated_list_yields_its_complete_items(tmp_path):
    text = json.dumps([TAU, {**TAU, "traj": 1}, TAU], indent=1)[:-40]
    runs, problems = write_and_read_file(tmp_path, text)
    assert (len(runs), problems[0].message) == (1, "item 2: traj must be a list, not a number")
    assert [problem.line for problem in problems[1:]] == [text.count("\n") + 1]


def test_truncated_gzip_yields_the_preceding_records(tmp_path):
    [run], [problem] = write_and_read_file(tmp_path, gzip.compress(encode_jsonl(SAMPLES["codex"][0]).encode())[:-6])
    assert (get_calls(run), "truncated" in problem.message) == (CALLS, True)


def test_body_error_includes_the_line_number():
    with pytest.raises(FormatError, match="line 2: not valid JSON"):
        read_body(f'{RUN_JSON}\n{{"messages": oops}}'.encode(), ReadLimits())


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ('{"level": "info"}\n' * 500, "keys 'level'"),
        ("a,b\n1,2\n", "not JSON"),
        (build_zip({"a.txt": "a"}), "an archive"),
    ],
    ids=range(3),
)
def test_unknown_format_is_reported_once(tmp_path, data, expected_message):
    runs, [problem] = write_and_read_file(tmp_path, data)
    assert not runs and expected_message in problem.message and "Claude Code" in problem.message


def test_directory_search_returns_only_traces_and_malformed_files(tmp_path):
    files = {
        "a.JSON": RUN_JSON,
        "b.jsonl": RUN_JSON[:9],
        "package.json": '{"name": "x"}',
        "empty.json": "",
        "notes.txt": RUN_JSON,
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert [file.name for file in find_trace_files(tmp_path)] == ["a.JSON", "b.jsonl"]
    assert "No such file" in read_directory(tmp_path / "missing.json")[1][0].message


def test_archive_extraction_prevents_path_traversal(tmp_path):
    name = f"../../../..{tmp_path}/escaped.json"
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(RUN_JSON)
        tar.addfile(member, io.BytesIO(RUN_JSON.encode()))
    for data in (buffer.getvalue(), build_zip({name: RUN_JSON})):
        assert write_and_read_file(tmp_path, data) == (read_document(CHAT), [])
    assert not (tmp_path / "escaped.json").exists()


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_inspect_archive_is_read_from_disk_or_a_body(tmp_path, compression):
    data = build_zip(
        {"header.json": '{"eval": {"run_id": "r"}}', "samples/1_epoch_1.json": json.dumps(INSPECT_SAMPLE)}, compression
    )
    assert write_and_read_file(tmp_path, data)[0] == read_body(data, ReadLimits()) == read_jsonl(SAMPLES["inspect"][0])
    assert "corrupt" in write_and_read_file(tmp_path, data[:-30])[1][0].message


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda data: build_zip({"header.json": data}), lambda data: build_zip({"a.json": data})]
)
def test_decompressed_size_is_limited(tmp_path, compress):
    data, limits = compress(b" " * 5_000_000), ReadLimits(max_run_bytes=100_000)
    assert "expands past" in write_and_read_file(tmp_path, data, limits)[1][-1].message
    with pytest.raises(TooLargeError):
        read_body(gzip.compress(b" " * 5_000_000), limits)


def test_oversized_line_does_not_affect_other_lines(tmp_path):
    runs, [problem] = write_and_read_file(
        tmp_path, f'{RUN_JSON}\n"{"a" * 9000}"\n{RUN_JSON}\n', ReadLimits(max_run_bytes=2000)
    )
    assert (len(runs), problem.line) == (2, 2)


@pytest.mark.parametrize(
    "build_record",
    [
        lambda index, text: {"messages": [build_user_message(text)]},
        lambda index, text: build_chat_span("1", [build_user_message(text)], CHAT[5], trace=f"t{index}"),
    ],
)
def test_peak_memory_is_a_fraction_of_the_file_size(tmp_path, build_record):
    (file := tmp_path / "runs.jsonl").write_text(
        encode_jsonl(build_record(index, f"{index} " + "a" * 20_000) for index in range(400))
    )
    next(read_path(file, ReadLimits()))
    tracemalloc.start()
    run_count = sum(1 for run in read_path(file, ReadLimits(max_run_bytes=200_000)) if run.task.endswith("a"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run_count == 400
    assert peak_bytes < file.stat().st_size / 5
