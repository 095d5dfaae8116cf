"""The MCP tools. Their docstrings and field descriptions are sent to the model."""

import json
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from trodden_client.api import Api
from trodden_client.responses import Outcome
from trodden_client.transport import TroddenError

INSTRUCTIONS = (
    "Trodden remembers how verified earlier runs did a kind of task. Call `recall` once at the start of each new task, "
    "and not for follow-ups. If it gave a note, call `check` before a call that changes something. "
    "Call `report` when the task is over. If Trodden fails, carry on without it."
)


class Step(BaseModel):
    tool: str
    args: dict[str, Any] = {}
    result: Any = Field(description="What the tool returned, word for word.")


RecallId = Annotated[str, Field(min_length=1, description="The ID in the `[trodden:ID]` line that `recall` gave.")]
Scope = Annotated[str, Field(description="The repository's name, the site or the tenant, where there is one.")]
Steps = Annotated[list[Step] | None, Field(description="The task's tool calls so far, in order, without Trodden's.")]
Messages = Annotated[list[dict[str, Any]] | None, Field(description="The run as chat messages, in place of `steps`.")]


class McpTools:
    def __init__(self, create_api: Callable[[], Api], scope: str) -> None:
        self._create_api = create_api
        self._scope = scope

    async def recall(
        self,
        task: Annotated[str, Field(description="The request in the user's own words, with its names and numbers.")],
        observation: Annotated[str, Field(description="What you see before your first step.")] = "",
        tools: Annotated[list[str] | None, Field(description="The names of all the tools you have.")] = None,
        scope: Scope = "",
    ) -> str:
        """Get a note on how verified earlier runs did this kind of task, or the reason why there is none."""
        pending = self._create_api().recall(task=task, observation=observation, tools=tools, scope=self._scope or scope)
        recall = await pending.otherwise(_raise_tool_error)
        return recall.text or f"No note; do the task as you would without one. {recall.detail}\n{recall.marker}"

    async def check(
        self,
        recall_id: RecallId,
        tool: Annotated[str | None, Field(description="Leave this out to ask whether you may finish.")] = None,
        args: dict[str, Any] | None = None,
        steps: Steps = None,
        messages: Messages = None,
    ) -> str:
        """Ask whether a call that you are about to make uses a stale or made-up value, or skips a condition."""
        check = (
            await self._create_api()
            .check(_strip_marker(recall_id), _build_messages(steps, messages), tool, args)
            .otherwise(_raise_tool_error)
        )
        problems = [f"- {problem.kind}: {problem.message}" for problem in check.problems]
        return "\n".join(["Ok." if check.ok else "Not ok.", *problems])

    async def report(
        self,
        recall_id: RecallId,
        success: Annotated[bool, Field(description="True only if you saw that the task was done.")],
        evidence: Annotated[str, Field(description="What showed it, such as a test run's last line.")] = "",
        task: Annotated[str, Field(description="The request as you gave it to `recall`. Needed with `steps`.")] = "",
        steps: Steps = None,
        messages: Messages = None,
        scope: Scope = "",
    ) -> str:
        """Say how the task ended. With its steps, the run is stored, so that later tasks can learn from it."""
        outcome, recall_id = Outcome(success, "reported over MCP", evidence), _strip_marker(recall_id)
        if not (run := _build_messages(steps, messages)):
            await self._create_api().report(recall_id, outcome).otherwise(_raise_tool_error)
            return "The outcome is recorded."
        pending = self._create_api().submit(
            run, task=task, recall=recall_id, outcome=outcome, scope=self._scope or scope
        )
        receipt = await pending.otherwise(_raise_tool_error)
        return "\n".join(f"Run {stored.id} is stored, and is {stored.status}." for stored in receipt.trajectories)


def _raise_tool_error(error: TroddenError) -> NoReturn:
    raise ToolError(str(error)) from error


def _strip_marker(recall_id: str) -> str:
    return recall_id.strip("[] \n").removeprefix("trodden:")


def _build_messages(steps: list[Step] | None, messages: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    if steps and messages:
        raise ToolError("Give `steps` or `messages`, not both.")
    run_messages = list(messages or [])
    for index, step in enumerate(steps or []):
        call = {"id": f"call_{index}", "function": {"name": step.tool, "arguments": json.dumps(step.args)}}
        result = step.result if isinstance(step.result, str) else json.dumps(step.result, ensure_ascii=False)
        run_messages.append({"role": "assistant", "tool_calls": [call]})
        run_messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return run_messages
