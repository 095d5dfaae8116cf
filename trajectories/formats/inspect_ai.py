"""Reader for Inspect evaluation logs. A .eval archive is passed in one sample at a time."""

from typing import Any

from trajectories.formats.base import Document, FormatError, ReaderOutput, RecordOrigin
from trajectories.formats.messages import conversation, parse_tool_definitions
from trajectories.formats.scores import build_graded_outcome
from trajectories.formats.spelling import normalize_record
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_dict, as_dicts, as_string, compute_digest, get_nested
from trajectories.run import Run


def _score_fit(record: Json) -> int:
    return 85 if isinstance(record.get("eval"), dict) and ("samples" in record or "plan" in record) else 0


def _resolve_attachments(value: Any, attachments: Json) -> Any:
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, dict):
        return {key: _resolve_attachments(item, attachments) for key, item in value.items()}
    return [_resolve_attachments(item, attachments) for item in value] if isinstance(value, list) else value


def _get_messages(sample: Json) -> list[Json]:
    # A user message with `tool_call_id` contains only the images of that call's result.
    messages = [
        message
        for message in map(normalize_record, as_dicts(sample.get("messages")))
        if not (message.get("role") == "user" and message.get("tool_call_id"))
    ]
    # An agent may omit its final response from `messages`.
    choices = as_dicts(get_nested(sample, "output", "choices"))
    final_message = as_dict(choices[0].get("message")) if choices else {}
    lacks_response = messages and messages[-1].get("role") != "assistant"
    if lacks_response and final_message and not final_message.get("tool_calls"):
        messages.append(final_message)
    return as_dicts(_resolve_attachments(messages, as_dict(sample.get("attachments"))))


def _get_scores(sample: Json) -> Json:
    scores: Json = {}
    for scorer, score in as_dict(sample.get("scores")).items():
        value = get_nested(score, "value")
        if isinstance(value, dict):
            scores |= {f"{scorer}.{key}": subscore for key, subscore in value.items()}
        else:
            scores[scorer] = value
    return scores or ({"score": get_nested(sample, "score", "value")} if sample.get("score") else {})


def _build_sample_run(sample: Json, eval_spec: Json) -> Run:
    definitions = next((event["tools"] for event in as_dicts(sample.get("events")) if event.get("tools")), None)
    attempt_digest = compute_digest(
        [eval_spec.get(key) for key in ("run_id", "task_id", "model", "created")], sample.get("id"), sample.get("epoch")
    )
    return build_run(
        "inspect-ai",
        conversation(_get_messages(sample)),
        id=f"inspect-{as_string(sample.get('uuid')) or attempt_digest}",
        tools=parse_tool_definitions(_resolve_attachments(definitions, as_dict(sample.get("attachments")))),
        outcome=build_graded_outcome("inspect", _get_scores(sample)),
    )


def _read_runs(log: Json, origin: RecordOrigin) -> ReaderOutput:
    for sample in as_dicts(log.get("samples")):
        try:
            yield _build_sample_run(sample, log["eval"])
        except FormatError as error:
            yield error.with_prefix(f"sample {as_string(sample.get('id'))}: ")


FORMAT = Document("Inspect", _score_fit, _read_runs)
