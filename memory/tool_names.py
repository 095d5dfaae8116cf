"""The names under which `Memory.tools` lists a step, for browsing and retiring."""

from memory.procedure import Action
from trajectories.analysis.operations import find_operation
from trajectories.run import Call


def get_qualified_name(step: Action) -> str:
    """Return a dispatched tool's own name, the tool and its operation, or just the tool if it is not generic."""
    tool = step.tool or ""
    if not step.operation or step.operation.startswith(f"{tool} "):
        return step.operation or tool
    is_dispatched = find_operation(Call(tool, step.args)).kind == "tool"
    return step.operation if is_dispatched else f"{tool} {step.operation}"


def get_tool_names(step: Action) -> set[str]:
    return {step.tool, get_qualified_name(step)} if step.tool else set()
