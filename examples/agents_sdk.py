"""An OpenAI Agents SDK agent with the check as a tool guardrail: python -m examples.agents_sdk"""

import asyncio
import json

from agents import (
    Agent,
    OpenAIProvider,
    RunConfig,
    Runner,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
    function_tool,
    tool_input_guardrail,
)
from agents.run import CallModelData, ModelInputData
from trodden_client import AsyncTask, AsyncTrodden

from examples.desk import INSTRUCTIONS, MAX_TURNS, MODEL, scenario


def sync_messages(data: CallModelData[AsyncTask]) -> ModelInputData:
    """Copies the model's input to the task, because a guardrail does not receive the run's messages."""
    assert data.context
    data.context.messages = list(data.model_data.input)
    return data.model_data


@tool_input_guardrail
async def check_tool_call(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    task: AsyncTask = data.context.context
    check = await task.check(data.context.tool_name, json.loads(data.context.tool_arguments))
    return ToolGuardrailFunctionOutput.allow() if check.ok else ToolGuardrailFunctionOutput.reject_content(check.text)


async def main() -> None:
    tools: list[Tool] = [
        function_tool(tool, tool_input_guardrails=[check_tool_call]) for tool in scenario.library.get_tools().values()
    ]
    # Chat completions work with any OpenAI-compatible endpoint.
    provider = OpenAIProvider(use_responses=False)
    config = RunConfig(model_provider=provider, call_model_input_filter=sync_messages, tracing_disabled=True)
    async with AsyncTrodden().task(scenario.task, tools=scenario.library.get_tool_schemas()) as task:
        agent = Agent[AsyncTask]("Desk", instructions=f"{INSTRUCTIONS}\n\n{task.note}", model=MODEL, tools=tools)
        result = await Runner.run(agent, scenario.task, context=task, run_config=config, max_turns=MAX_TURNS)
        task.messages = result.to_input_list()
        task.report(scenario.verify_state(), verifier="sample library")
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
