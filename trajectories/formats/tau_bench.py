"""Readers for τ-bench and τ²-bench results files."""

import re
from collections.abc import Iterator
from typing import Any

from trajectories.formats.action_syntax import parse_text_actions
from trajectories.formats.base import Document, FormatError, ReaderOutput, RecordOrigin
from trajectories.formats.events import Event, MessageEvent
from trajectories.formats.messages import conversation, parse_tool_definitions
from trajectories.formats.scores import build_graded_outcome
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_dicts, as_string, as_text, build_type_error, compute_digest, get_nested
from trajectories.run import Run

_CONTROL_TOKEN = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")


def _iter_events(messages: Any, field: str) -> Iterator[Event]:
    if not isinstance(messages, list):
        raise build_type_error(field, "a list", messages)
    flattened = [item for message in messages for item in as_dicts(get_nested(message, "tool_messages")) or [message]]
    for event in conversation(flattened, field):
        yield MessageEvent(event.role, _get_message_text(event)) if isinstance(event, MessageEvent) else event


def _get_message_text(message: MessageEvent) -> str:
    """An agent that uses text actions sends messages to the user with an action named `respond`."""
    actions = parse_text_actions(message.text) if message.role == "assistant" and '"respond"' in message.text else None
    if actions and actions.calls[0].tool == "respond":
        return as_text(actions.calls[0].args.get("content"))
    return _CONTROL_TOKEN.sub("", message.text)


def _read_result(record: Json, origin: RecordOrigin) -> ReaderOutput:
    yield build_run(
        "tau-bench",
        list(_iter_events(record["traj"], "traj")),
        # A result has no model name, so only its content distinguishes the attempts of two models.
        id=f"tau-bench-{as_string(record['task_id'])}-{compute_digest(record.get('trial'), record['traj'])}",
        outcome=build_graded_outcome("tau-bench", {"reward": record["reward"]}),
        subject=as_string(get_nested(record, "info", "task", "user_id")),
    )


def _build_simulation_run(simulation: Json, results: Json, tickets: dict[str, str]) -> Run:
    events = list(_iter_events(simulation.get("messages"), "messages"))
    has_user_message = any(isinstance(event, MessageEvent) and event.role == "user" for event in events)
    definitions = get_nested(results, "info", "environment_info", "tool_defs")
    return build_run(
        "tau2-bench",
        events,
        id=as_string(simulation.get("id")),
        task="" if has_user_message else tickets.get(as_string(simulation.get("task_id")), ""),
        tools=parse_tool_definitions(list(definitions.values()) if isinstance(definitions, dict) else None),
        outcome=build_graded_outcome("tau2-bench", {"reward": get_nested(simulation, "reward_info", "reward")}),
    )


def _read_simulations(results: Json, origin: RecordOrigin) -> ReaderOutput:
    tickets = {as_string(task.get("id")): as_string(task.get("ticket")) for task in as_dicts(results.get("tasks"))}
    for index, simulation in enumerate(as_dicts(results.get("simulations", [results]))):
        try:
            yield _build_simulation_run(simulation, results, tickets)
        except FormatError as error:
            yield error.with_prefix(f"simulations[{index}].")


def _score_result_fit(record: Json) -> int:
    return 80 if {"traj", "task_id", "reward"} <= record.keys() else 0


def _score_simulations_fit(record: Json) -> int:
    is_results_file = {"simulations", "tasks"} <= record.keys()
    is_simulation = {"termination_reason", "task_id", "messages"} <= record.keys()
    return 80 if is_results_file or is_simulation else 0


FORMAT = Document("tau-bench", _score_result_fit, _read_result)
TAU2_FORMAT = Document("tau2-bench", _score_simulations_fit, _read_simulations)
