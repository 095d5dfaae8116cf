"""Reader for LangSmith runs: flat, nested under `child_runs`, or as the SDK's post and patch pairs."""

from collections.abc import Iterator

from trajectories.formats.base import Log, ReaderOutput, RecordOrigin
from trajectories.formats.spans.assembly import read_spans
from trajectories.formats.spans.span import Span, build_io_attributes, to_nanoseconds
from trajectories.formats.values import Json, as_dict, as_dicts, as_string, as_text, get_first, get_nested


def _is_feedback(record: Json) -> bool:
    return {"run_id", "key"} <= record.keys() and ("score" in record or "value" in record)


def _score_fit(record: Json) -> int:
    is_run = ("run_type" in record or "dotted_order" in record) and ("id" in record or "run_id" in record)
    return 70 if is_run or _is_feedback(record) else 0


def _iter_entries(record: Json) -> Iterator[tuple[str, Json]]:
    trace_id = as_string(get_first(record, "trace_id", "run_id", "id"))
    yield trace_id, {**record, "trace_id": trace_id}
    for child in as_dicts(record.get("child_runs")):
        yield from _iter_entries({**child, "trace_id": trace_id, "parent_run_id": record.get("id")})


def _get_scores(run: Json) -> Json:
    if run.get("parent_run_id"):
        return {}
    averages = {name: get_nested(stats, "avg") for name, stats in as_dict(run.get("feedback_stats")).items()}
    return averages | {
        as_string(feedback.get("key")): get_first(feedback, "score", "value")
        for feedback in as_dicts(run.get("feedback"))
    }


def _build_span(run_id: str, run: Json) -> Span:
    attributes = build_io_attributes(as_string(run.get("run_type")).upper(), run.get("inputs"), run.get("outputs"))
    attributes["gen_ai.tool.definitions"] = get_nested(run, "extra", "invocation_params", "tools")
    return Span(
        trace_id=as_string(run.get("trace_id")),
        span_id=run_id,
        parent_id=as_string(run.get("parent_run_id")),
        name=as_string(run.get("name")),
        start=to_nanoseconds(run.get("start_time")),
        end=to_nanoseconds(run.get("end_time")),
        attributes=attributes,
        error=as_text(run["error"]) if run.get("error") else None,
        scores=_get_scores(run),
    )


def _read_runs(records: list[Json], origin: RecordOrigin) -> ReaderOutput:
    runs: dict[str, Json] = {}
    for record in records:
        if _is_feedback(record):
            run = runs.setdefault(as_string(record["run_id"]), {"trace_id": record["trace_id"]})
            run["feedback"] = [*as_dicts(run.get("feedback")), record]
        else:
            run = runs.setdefault(as_string(get_first(record, "id", "run_id")), {})
            run |= {key: value for key, value in record.items() if value not in (None, {})}
    return read_spans([_build_span(run_id, run) for run_id, run in runs.items()], "langsmith")


FORMAT = Log("LangSmith", _score_fit, _iter_entries, _read_runs)
