import gzip
import io
import json
import zipfile

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.runs.trace_samples import TASK, build_assistant_message, build_tool_call_message, build_user_message
from tests.support.trace_reading import read_document, read_jsonl
from trajectories.formats import ReadLimits, TooLargeError, read_body
from trajectories.formats.files import read_file
from trajectories.formats.next_prompt import detect_new_run
from trajectories.formats.related_files import iter_related_records
from trajectories.formats.spans.protobuf_size import check_message_size
from trajectories.formats.value_count import check_value_count


def test_delimiters_inside_strings_are_not_counted():
    limits = ReadLimits(max_run_bytes=8_000_000)
    check_value_count(json.dumps(["\\", '"{[,' * 600_000, "{}," * 600_000]).encode(), limits)
    with pytest.raises(TooLargeError, match="1,000,000 values"):
        check_value_count(json.dumps(["\\", '"', *[{}] * 500_001]).encode(), limits)


def build_tiny_objects(count):
    return "[" + "{}," * count + "{}]"


def build_envelope_with_arguments(call_count, object_count):
    call = build_tool_call_message(("c", "save", build_tiny_objects(object_count)))
    return json.dumps({"messages": [build_user_message(TASK), *[call] * call_count]})


def build_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.json", content)
    return buffer.getvalue()


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"), 1)])
@pytest.mark.parametrize(
    "build_text",
    [
        lambda: build_tiny_objects(1_100_000),
        lambda: "{}\n" * 1_100_000,
        lambda: build_envelope_with_arguments(1, 1_100_000),
        lambda: build_envelope_with_arguments(110, 10_000),
        lambda: build_envelope_with_arguments(110, 10_000).replace("{}", "\\u007b}"),
    ],
)
def test_a_body_with_too_many_objects_is_too_large(build_text, encode):
    with pytest.raises(TooLargeError, match="1,000,000 objects"):
        read_body(encode(build_text()), ReadLimits())


@pytest.mark.parametrize("encode", [str.encode, build_zip])
def test_a_file_with_too_many_objects_is_too_large(tmp_path, encode):
    (tmp_path / "upload").write_bytes(encode(build_tiny_objects(1_100_000)))
    [error] = read_file(tmp_path / "upload", ReadLimits())
    assert isinstance(error, TooLargeError)


def test_a_related_file_with_too_many_objects_is_too_large(tmp_path):
    (tmp_path / "agent.jsonl").write_text(build_tiny_objects(1_100_000))
    assert list(iter_related_records(tmp_path / "agent.jsonl", ReadLimits(), errors := [])) == []
    assert [type(error) for error in errors] == [TooLargeError]


def test_a_log_with_too_many_records_is_too_large(monkeypatch):
    monkeypatch.setattr("trajectories.formats.log_buffer.MAX_LOG_ENTRIES", 10)
    with pytest.raises(TooLargeError, match="10 records"):
        read_jsonl([build_user_message("a")] * 11)


def test_protobuf_messages_are_counted_but_not_bytes_in_strings():
    request = ExportTraceServiceRequest(resource_spans=[{"schema_url": "\x12\x00" * 1_100_000}])
    check_message_size(request.SerializeToString(), request.DESCRIPTOR, ReadLimits())
    request.resource_spans[0].scope_spans.add().MergeFromString(b"\x12\x00" * 1_000_001)
    with pytest.raises(TooLargeError, match="1,000,000 objects"):
        check_message_size(request.SerializeToString(), request.DESCRIPTOR, ReadLimits())


def test_a_python_call_too_long_to_parse_is_refused():
    messages = [build_user_message(TASK), build_assistant_message(f"Action: save(text='{'a' * 100_000}')")]
    with pytest.raises(TooLargeError, match="100,000"):
        read_document([*messages, build_user_message("Observation: saved")])


def test_a_prompt_with_too_long_a_log_is_refused(monkeypatch):
    monkeypatch.setattr("trajectories.formats.log_buffer.MAX_LOG_ENTRIES", 1)
    with pytest.raises(TooLargeError):
        detect_new_run(TASK, cwd="", log="", limits=ReadLimits())
