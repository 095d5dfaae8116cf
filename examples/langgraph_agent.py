"""A LangGraph agent whose tool node checks each call: python -m examples.langgraph_agent"""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.prebuilt.tool_node import ToolCallRequest
from trodden_client import Task, Trodden

from examples.desk import INSTRUCTIONS, MAX_TURNS, MODEL, scenario

TOOLS = list(scenario.library.get_tools().values())


def build_graph(task: Task) -> Any:
    model = ChatOpenAI(model=MODEL).bind_tools(TOOLS)
    system_message = SystemMessage(f"{INSTRUCTIONS}\n\n{task.note}")

    def call_model(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke([system_message, *state["messages"]])]}

    def check_tool_call(request: ToolCallRequest, run_tool: Callable[[ToolCallRequest], Any]) -> Any:
        call = request.tool_call
        task.messages = request.state["messages"]
        check = task.check(call["name"], call["args"])
        return run_tool(request) if check.ok else ToolMessage(check.text, tool_call_id=call["id"], status="error")

    graph = StateGraph(MessagesState)
    graph.add_node("call_model", call_model)
    graph.add_node("tools", ToolNode(TOOLS, wrap_tool_call=check_tool_call, handle_tool_errors=True))
    graph.add_edge(START, "call_model")
    graph.add_conditional_edges("call_model", tools_condition)
    graph.add_edge("tools", "call_model")
    return graph.compile()


def main() -> None:
    with Trodden().task(scenario.task, tools=scenario.library.get_tool_schemas()) as task:
        state = build_graph(task).invoke(
            {"messages": [HumanMessage(scenario.task)]}, {"recursion_limit": 2 * MAX_TURNS}
        )
        task.messages = state["messages"]
        task.report(scenario.verify_state(), verifier="sample library")
    print(task.messages[-1].content)


if __name__ == "__main__":
    main()
