"""The layout of a memory's data flow diagram: a column of sources and steps, and an arrow for each binding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.utils.text import Truncator, capfirst

from memory.origin_labels import ORIGIN_LABELS
from memory.procedure import Action, Procedure, Slot

MAX_STEPS = 40
_MAX_BINDINGS = 16
# In pixels. _CHAR_WIDTH matches the monospaced font that the stylesheet sets for the diagram.
_CHAR_WIDTH, _PORT_HEIGHT, _LABELLED_PORT_HEIGHT, _NODE_GAP = 7, 10, 22, 10
_INDENT, _CORNER_RADIUS, _MARGIN, _PREFERRED_WIDTH = 14, 8, 4, 510


class FlowEdge(NamedTuple):
    """A binding, with the row indexes of its source and its targets."""

    slot: Slot
    label: str
    source: int
    targets: list[int]

    @property
    def width(self) -> int:
        return _CHAR_WIDTH * len(self.label) + 14


@dataclass
class FlowNode:
    name: str
    kind: str
    number: int = 0
    y: int = 0
    height: int = 0
    # The y coordinate of each edge's endpoint, by slot name.
    ports: dict[str, int] = field(default_factory=dict)

    @property
    def middle(self) -> int:
        return self.y + self.height // 2


class FlowArrow(NamedTuple):
    name: str
    kind: str
    label: str
    line: str
    heads: str
    # The position and width of the label.
    x: int
    y: int
    width: int


class FlowDiagram(NamedTuple):
    nodes: list[FlowNode]
    arrows: list[FlowArrow]
    node_width: int
    width: int
    height: int
    is_truncated: bool


def list_bindings(procedure: Procedure) -> list[Slot]:
    """Return the slots in order of first use. Control ids are omitted: they are always read from the current page."""
    control_slots = {step.control.slot for step in procedure.steps if step.control}
    slots = {slot.name: slot for slot in procedure.slots if slot.name not in control_slots}
    used_names = dict.fromkeys(name for step in procedure.steps for name in step.slots)
    return [slots[name] for name in used_names if name in slots]


def build_diagram(procedure: Procedure) -> FlowDiagram:
    steps = procedure.steps[:MAX_STEPS]
    used_names = {name for step in steps for name in step.slots}
    slots = [slot for slot in list_bindings(procedure) if slot.constant is None and slot.name in used_names]
    nodes, edges = _build_graph(steps, slots[:_MAX_BINDINGS])
    lanes = _assign_lanes(edges)
    _position_nodes(nodes, [flow_edge for lane in lanes for flow_edge in lane])
    node_width = max(200, _CHAR_WIDTH * max((len(node.name) for node in nodes), default=0) + 46)
    labels_end = node_width + max((_INDENT + flow_edge.width for flow_edge in edges), default=0)
    lane_spacing = min(max((_PREFERRED_WIDTH - labels_end) // max(len(lanes), 1), 12), 40)
    arrows = [
        _build_arrow(flow_edge, nodes, node_width, labels_end + lane_spacing * lane_number)
        for lane_number, lane in enumerate(lanes, 1)
        for flow_edge in lane
    ]
    width = labels_end + lane_spacing * len(lanes) + _MARGIN
    height = max((node.y + node.height for node in nodes), default=0) + _MARGIN
    is_truncated = len(steps) < len(procedure.steps) or len(slots) > _MAX_BINDINGS
    return FlowDiagram(nodes, arrows, node_width, width, height, is_truncated)


def _build_graph(steps: Sequence[Action], slots: Sequence[Slot]) -> tuple[list[FlowNode], list[FlowEdge]]:
    step_indexes = {step.id: index for index, step in enumerate(steps)}
    target_indexes = {
        slot.name: [index for index, step in enumerate(steps) if slot.name in step.slots] for slot in slots
    }

    def get_source_key(slot: Slot) -> str:
        if step_indexes.get(slot.origin.step, len(steps)) < target_indexes[slot.name][0]:
            return slot.origin.step
        return slot.origin.kind if slot.origin.kind in ORIGIN_LABELS else "agent"

    kinds = [kind for kind in ORIGIN_LABELS if kind in map(get_source_key, slots)]
    nodes = [FlowNode(str(capfirst(ORIGIN_LABELS[kind].name)), kind) for kind in kinds]
    nodes += [
        FlowNode(Truncator(_get_step_label(step)).chars(30), step.role, number) for number, step in enumerate(steps, 1)
    ]
    rows = {key: row for row, key in enumerate([*kinds, *(step.id for step in steps)])}
    edges = [
        FlowEdge(
            slot,
            Truncator(slot.name).chars(18),
            rows[get_source_key(slot)],
            [len(kinds) + target_index for target_index in target_indexes[slot.name]],
        )
        for slot in slots
    ]
    return nodes, edges


def _get_step_label(step: Action) -> str:
    if step.control:
        return f"{step.tool} {step.name or step.control.role}"
    return step.name or ("Answer the user" if step.role == "answer" else "Ask the user")


def _assign_lanes(edges: Sequence[FlowEdge]) -> list[list[FlowEdge]]:
    """Assign short edges to the inner lanes, to reduce crossings. Edges that do not overlap share a lane."""
    lanes: list[list[FlowEdge]] = [[] for _ in edges]
    for edge in sorted(edges, key=lambda edge: edge.targets[-1] - edge.source):
        free_lanes = (
            lane
            for lane in lanes
            if all(edge.targets[-1] <= other.source or other.targets[-1] <= edge.source for other in lane)
        )
        next(free_lanes).append(edge)
    return [lane for lane in lanes if lane]


def _position_nodes(nodes: list[FlowNode], edges: Sequence[FlowEdge]) -> None:
    """Set each node's `y`, `height` and `ports`. `edges` are ordered from the innermost lane outwards."""
    y = _MARGIN
    for row, node in enumerate(nodes):
        ports = [(edge, _PORT_HEIGHT) for edge in edges if row in edge.targets]
        ports += [(edge, _LABELLED_PORT_HEIGHT) for edge in reversed(edges) if edge.source == row]
        total_height = sum(port_height for _, port_height in ports)
        node.y, node.height = y, max(28, total_height + 8)
        top = node.middle - total_height // 2
        for edge, port_height in ports:
            node.ports[edge.slot.name] = top + port_height // 2
            top += port_height
        y += node.height + _NODE_GAP


def _build_arrow(flow_edge: FlowEdge, nodes: list[FlowNode], node_width: int, lane_x: int) -> FlowArrow:
    name, source, radius = flow_edge.slot.name, nodes[flow_edge.source], _CORNER_RADIUS
    start_y, end_ys = source.ports[name], [nodes[row].ports[name] for row in flow_edge.targets]
    line = f"M{node_width} {start_y}H{lane_x - radius}q{radius} 0 {radius} {radius}V{end_ys[-1] - radius}"
    line += "".join(f"M{lane_x} {y - radius}q0 {radius} {-radius} {radius}H{node_width + 6}" for y in end_ys)
    heads = "".join(f"M{node_width + 1} {y}l7 -3.5v7z" for y in end_ys)
    kind = "step" if source.number else source.kind
    return FlowArrow(name, kind, flow_edge.label, line, heads, node_width + _INDENT, start_y - 9, flow_edge.width)
