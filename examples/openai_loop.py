"""A plain tool loop on the OpenAI library: python -m examples.openai_loop"""

import json
from typing import Any

from openai import OpenAI
from trodden_client import Task, Trodden

from examples.desk import INSTRUCTIONS, MAX_TURNS, MODEL, scenario

TOOLS: list[Any] = scenario.library.get_tool_schemas()


def call_tool(task: Task, name: str, args: dict[str, Any]) -> str:
    check = task.check(name, args)
    return json.dumps(scenario.library.call_tool(name, args)) if check.ok else check.text


def main() -> None:
    openai = OpenAI()
    with Trodden().task(scenario.task, tools=TOOLS) as task:
        task.messages += [
            {"role": "system", "content": f"{INSTRUCTIONS}\n\n{task.note}"},
            {"role": "user", "content": scenario.task},
        ]
        for _ in range(MAX_TURNS):
            reply = openai.chat.completions.create(model=MODEL, messages=task.messages, tools=TOOLS).choices[0].message
            task.messages.append(reply)
            if not reply.tool_calls:
                break
            for call in reply.tool_calls:
                assert call.type == "function"
                result = call_tool(task, call.function.name, json.loads(call.function.arguments))
                task.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        task.report(scenario.verify_state(), verifier="sample library")
    print(reply.content)


if __name__ == "__main__":
    main()
