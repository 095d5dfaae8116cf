"""Builds a run from events: pairs each tool call with its result and extracts the task."""

import re
from collections import defaultdict, deque
from typing import Any

from trajectories.analysis.prompt_values import digest_prompt_values
from trajectories.formats import cleaning
from trajectories.formats.error_detection import is_error_result
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.marker import find_recall_id, is_trodden_tool, strip_notes
from trajectories.formats.prompts import strip_prompt_template
from trajectories.formats.text_actions import convert_text_actions
from trajectories.run import Call, Message, Run, Step

_GREETING = re.compile(r"(?:hi|hello|hey|good (?:morning|afternoon|evening))(?: there)?[\s.,!]*", re.IGNORECASE)


class _PendingCalls:
    """Calls that have no result yet. Ids may be missing, or reused from one turn to the next."""

    def __init__(self) -> None:
        self.by_id: dict[str, deque[Call]] = {}
        self.batch: defaultdict[tuple[str, str], deque[Call]] = defaultdict(deque)
        self.matched_by_id: dict[str, Call] = {}

    def add_call(self, call: Call, call_id: str, *, new_batch: bool) -> None:
        if new_batch:
            self.batch.clear()
        if call_id:
            self.by_id[call_id] = self.batch["id", call_id]
        for key in (("id", call_id), ("tool", call.tool), ("any", "")):
            self.batch[key].append(call)

    def match_result(self, result: ToolResultEvent) -> Call | None:
        if result.id in self.by_id:
            queues = [self.by_id[result.id]]
        elif result.id:
            queues = [self.batch["id", ""]]
        else:
            queues = [self.batch["tool", result.tool], self.batch["any", ""]]
        for queue in queues:
            while queue:
                if (call := queue.popleft()).result is None:
                    self.matched_by_id[result.id] = call
                    return call
        return self.matched_by_id.get(result.id) if result.id else None


def build_steps(events: list[Event], *, keep_unmatched_results: bool = True) -> list[Step]:
    """Pair calls with results. If `keep_unmatched_results`, a result with no call becomes a call without arguments."""
    steps: list[Step] = []
    pending_calls, new_batch = _PendingCalls(), True
    # For calls with several results, by id(call): the distinct result texts in order.
    multiple_results: dict[int, tuple[Call, dict[str, None]]] = {}
    for event in events:
        if isinstance(event, ToolCallEvent):
            args = {key: strip_notes(value) if isinstance(value, str) else value for key, value in event.args.items()}
            steps.append(call := Call(event.tool, args, by_user=event.by_user))
            pending_calls.add_call(call, event.id, new_batch=new_batch)
            new_batch = False
        elif isinstance(event, ToolResultEvent):
            new_batch, text = True, cleaning.clean_tool_text(event.text)
            if (matched_call := pending_calls.match_result(event)) is None:
                matched_call = Call(event.tool or "unknown")
                if keep_unmatched_results:
                    steps.append(matched_call)
            if matched_call.result is None:
                matched_call.result = text
            else:
                _, texts = multiple_results.setdefault(id(matched_call), (matched_call, {matched_call.result: None}))
                texts[text] = None
            matched_call.error = matched_call.error or event.error or is_error_result(text)
        elif event.role != "system":
            new_batch = new_batch or event.role == "user"
            clean_text = cleaning.clean_user_text if event.role == "user" else cleaning.clean_assistant_text
            if text := clean_text(event.text):
                steps.append(Message(event.role, text))
    for call, texts in multiple_results.values():
        call.result = "\n".join(texts)
    return [step for step in steps if not (isinstance(step, Call) and is_trodden_tool(step.tool))]


def get_initial_request(steps: list[Step]) -> str:
    """Join the user's messages before the first reply. A greeting is returned only if there is no request."""
    turns: list[str] = []
    greeting = ""
    for step in steps:
        if isinstance(step, Message) and step.role == "user":
            if _GREETING.fullmatch(step.text):
                greeting = greeting or step.text
            else:
                turns.append(step.text)
        elif turns or (greeting and isinstance(step, Call)):
            break
    return "\n\n".join(turns) or greeting


def find_recall_id_in_events(events: list[Event]) -> str:
    texts = (event.text for event in events if isinstance(event, MessageEvent | ToolResultEvent))
    return next(filter(None, map(find_recall_id, texts)), "")


def _trim_to_request(steps: list[Step]) -> list[Step]:
    """Drop assistant messages before the first user message, and strip the prompt template from that message."""
    for index, step in enumerate(steps):
        if isinstance(step, Call):
            break
        if step.role == "user":
            return [Message("user", strip_prompt_template(step.text)), *steps[index + 1 :]]
    return steps


def build_run(
    format: str,
    events: list[Event],
    *,
    task: str = "",
    observation: str = "",
    recall: str = "",
    keep_unmatched_results: bool = True,
    **fields: Any,
) -> Run:
    """Build a run from `events`, converting text actions to tool calls. `fields` are passed to `Run`."""
    steps = build_steps(convert_text_actions(events), keep_unmatched_results=keep_unmatched_results)
    steps = steps if task else _trim_to_request(steps)
    prompts = {
        strip_notes(event.text) for event in events if isinstance(event, MessageEvent) and event.role == "system"
    }
    return Run(
        format=format,
        task=cleaning.clean_user_text(task) or get_initial_request(steps),
        steps=steps,
        observation=cleaning.clean_tool_text(observation),
        recall=recall or find_recall_id(task) or find_recall_id(observation) or find_recall_id_in_events(events),
        prompt_digests=digest_prompt_values(prompts, steps),
        **fields,
    )
