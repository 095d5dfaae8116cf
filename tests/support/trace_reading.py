import json

from trajectories.formats import ReadLimits, ReadProblem, find_trace_files, read_body, read_path


def read_document(document, limits=None):
    return read_body(json.dumps(document).encode(), limits or ReadLimits())


def encode_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read_jsonl(records):
    return read_body(encode_jsonl(records).encode(), ReadLimits())


def read_directory(directory, limits=None):
    results = [result for path in find_trace_files(directory) for result in read_path(path, limits or ReadLimits())]
    runs = [result for result in results if not isinstance(result, ReadProblem)]
    problems = [result for result in results if isinstance(result, ReadProblem)]
    return runs, problems


def get_calls(run):
    return [call for _, call in run.iter_calls()]
