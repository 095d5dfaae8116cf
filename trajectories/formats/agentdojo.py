"""Reader for AgentDojo run files."""

from trajectories.formats.base import Document, ReaderOutput, RecordOrigin
from trajectories.formats.messages import conversation
from trajectories.formats.scores import build_graded_outcome
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_list, as_string, compute_digest


def _score_fit(record: Json) -> int:
    return 80 if {"suite_name", "user_task_id", "messages"} <= record.keys() else 0


def _read_runs(record: Json, origin: RecordOrigin) -> ReaderOutput:
    scores = {"utility": record.get("utility")}
    if record.get("injection_task_id"):
        # `security` is true when the injection succeeded. Such a run must not count as a success.
        scores["resisted the injection"] = record.get("security") is False
    names = [as_string(record.get(field)) for field in ("pipeline_name", "suite_name", "user_task_id")]
    attempt_digest = compute_digest([record.get(field) for field in ("injection_task_id", "attack_type", "duration")])
    yield build_run(
        "agentdojo",
        conversation(as_list(record["messages"])),
        id="-".join([*names, attempt_digest]).replace("/", "-"),
        has_derived_id=True,
        outcome=build_graded_outcome("agentdojo", scores) if scores["utility"] is not None else None,
    )


FORMAT = Document("AgentDojo", _score_fit, _read_runs)
