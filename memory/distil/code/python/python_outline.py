"""Renders templated Python statements at the highest level of detail that fits in a note."""

import ast
import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import groupby, pairwise
from typing import Literal

from memory.distil.code.python.python_flow import get_bound_names, get_dotted_name, iter_free_variables
from memory.distil.code.python.python_simplifier import build_comment
from memory.procedure import PLACEHOLDER
from trajectories.analysis.language.words import contains_whole_value, make_word_set

type ExternalCalls = Mapping[ast.AST, str]
type _DetailLevel = Literal["complete", "without_loops", "without_computation"]
type Cell = Sequence[ast.stmt]

# In characters of code. They keep a whole note within about 2,000 and 3,200 characters respectively.
_SOFT_SIZE_LIMIT, _HARD_SIZE_LIMIT = 1_500, 2_500
_LINE_OVERHEAD = 5
_MAX_OPEN_CONSTANTS = 3
_MAX_ARGUMENT_LENGTH = 60
_EMPTY_ASSIGNMENT = re.compile(r"^\w+ = (?:\[\]|\{\}|set\(\)|None|0|'')$")
_AGGREGATE_FUNCTIONS = make_word_set("max min sum len sorted sort most_common round mean")


def render_cells(
    cells: Sequence[Cell], external_calls: ExternalCalls, write_functions: Set[str], task_slots: Set[str]
) -> list[str]:
    """Return the code of each cell: complete, with local computation summarized, or as external calls only.

    `task_slots` names the slots that a task fills. Any other slot in local computation is a constant that the agent
    chose, such as a keyword. Code with many of those says less than its summary does.
    """
    outliner = _Outliner(cells, external_calls, task_slots)

    def render_level(level: _DetailLevel) -> list[str]:
        return [_render_cell(outliner.outline_cell(cell, level)) for cell in cells]

    complete = render_level("complete")
    if _estimate_size(complete) <= _SOFT_SIZE_LIMIT:
        return complete
    without_loops = render_level("without_loops")
    if _estimate_size(complete) <= min(_HARD_SIZE_LIMIT, 1.15 * _estimate_size(without_loops)):
        return complete
    for texts in (without_loops, render_level("without_computation")):
        if _estimate_size(texts) <= _HARD_SIZE_LIMIT:
            return texts
    listed: set[str] = set()
    return [outliner.list_calls(cell, write_functions, listed) for cell in cells]


def _estimate_size(texts: list[str]) -> int:
    return sum(len(text) + _LINE_OVERHEAD * (text.count("\n") + 3) for text in texts)


def _unparse_node(node: ast.AST) -> str:
    # In an f-string, unparsing doubles a placeholder's braces.
    return re.sub(r"\{\{(\{\{\w+\}\})\}\}", r"\1", ast.unparse(ast.fix_missing_locations(node)))


def _render_cell(body: Cell) -> str:
    code = _unparse_node(ast.Module(list(body), []))
    code = re.sub(r"\s+# type: paged", "  # all pages", code).replace("\n\n", "\n")
    return re.sub(r"(?<!pages)\n *# ", "  # ", code)


def _walk_in_source_order(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        yield from _walk_in_source_order(list(ast.iter_child_nodes(node)))


class _Outliner:
    def __init__(self, cells: Sequence[Cell], external_calls: ExternalCalls, task_slots: Set[str]) -> None:
        self._external_calls = external_calls
        statements = [statement for cell in cells for statement in cell]
        self._read_counts = _count_reads(statements)
        local_slots = {
            name
            for node in self._iter_local_statements(statements)
            if not _is_slot_assignment(node)
            for name in PLACEHOLDER.findall(_unparse_node(node))
        }
        self._open_constants = local_slots - task_slots
        imports = (node for node in statements if isinstance(node, ast.Import | ast.ImportFrom))
        self._imported_names = {alias.name for node in imports for alias in node.names}

    def _has_external_call(self, node: ast.AST) -> bool:
        return any(descendant in self._external_calls for descendant in ast.walk(node))

    def _iter_local_statements(self, body: Cell) -> Iterator[ast.stmt]:
        for node in body:
            if self._has_external_call(node):
                yield from self._iter_local_statements([*getattr(node, "body", []), *getattr(node, "orelse", [])])
            else:
                yield node

    def _has_open_constant(self, node: ast.AST) -> bool:
        return not self._open_constants.isdisjoint(PLACEHOLDER.findall(_unparse_node(node)))

    def outline_cell(self, body: Cell, level: _DetailLevel) -> list[ast.stmt]:
        """Keep the external calls and their enclosing control flow. Summarize the blocks that `level` omits."""
        statements = [node for node in body if level == "complete" or not isinstance(node, ast.Import | ast.ImportFrom)]
        omitted: set[ast.stmt] = set()
        for node, next_node in reversed(list(pairwise([*statements, None]))):
            if node and self._is_summarizable(node):
                is_loop = isinstance(node, ast.For | ast.While)
                initializes_block = next_node in omitted and _EMPTY_ASSIGNMENT.search(_unparse_node(node))
                is_condensed = level == "without_computation" or (level == "without_loops" and is_loop)
                if is_condensed or initializes_block or self._has_hidden_constant(node):
                    omitted.add(node)
        lines: list[ast.stmt] = []
        for is_omitted, group in groupby(statements, omitted.__contains__):
            nodes = list(group)
            if not is_omitted:
                lines += [self._outline_statement(node, level) for node in nodes]
            elif any(map(self._has_hidden_constant, nodes)):
                lines += self._summarize_statements(nodes)
            else:
                lines += min(nodes, self._summarize_statements(nodes), key=lambda version: len(_render_cell(version)))
        return lines

    def _has_hidden_constant(self, node: ast.AST) -> bool:
        return len(self._open_constants) > _MAX_OPEN_CONSTANTS and self._has_open_constant(node)

    def _is_summarizable(self, node: ast.stmt) -> bool:
        is_definition = isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom) or _is_slot_assignment(node)
        return not (is_definition or self._has_external_call(node) or _exits_block(node))

    def _outline_statement(self, node: ast.stmt, level: _DetailLevel) -> ast.stmt:
        if isinstance(node, ast.FunctionDef) and self._has_hidden_constant(node) and not self._has_external_call(node):
            summary = self._describe_usage([node])
            body = [ast.Expr(ast.Constant(...)), *([build_comment(summary)] if summary else [])]
            return copy.replace(node, body=body)
        outlined_node = copy.copy(node)
        for field in ("body", "orelse"):
            if children := getattr(node, field, None):
                setattr(outlined_node, field, self.outline_cell(children, level) or [ast.Pass()])
        return outlined_node

    def _summarize_statements(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        """Return `nodes` as `outputs = ...` with a comment on what they compute from."""
        defined_names: set[str] = set()
        input_names = dict.fromkeys(iter_free_variables(ast.Module(nodes, []), defined_names))
        inner_counts = _count_reads(nodes)
        outputs = sorted(name for name in defined_names if self._read_counts[name] > inner_counts[name])
        called = {get_dotted_name(node.func) for node in _walk_in_source_order(nodes) if isinstance(node, ast.Call)}
        inputs = [name for name in input_names if name.isidentifier() and name not in called | self._imported_names]
        source = f"compute from {', '.join(inputs)}" if inputs else ""
        summary = "; ".join(filter(None, [source, self._describe_usage(nodes)]))
        outlined_node: ast.stmt = ast.Expr(ast.Constant(...))
        if outputs:
            outlined_node = ast.Assign([ast.Name(", ".join(outputs))], ast.Constant(...))
        return [outlined_node, build_comment(summary)] if summary else [outlined_node]

    def _describe_usage(self, nodes: Sequence[ast.AST], is_listed: Callable[[str], bool] = lambda text: False) -> str:
        """Describe the tests, fields, aggregates and slots in `nodes` for which `is_listed` is false."""
        terms: dict[str, list[str]] = {"tests": [], "reads": [], "uses": []}
        for node in _walk_in_source_order(nodes):
            match node:
                case ast.Compare() if not self._has_open_constant(node) and re.search(r"\{\{|'", _unparse_node(node)):
                    terms["tests"].append(re.sub(r"\w+\['(\w+)'\]", r"\1", _unparse_node(node)))
                case ast.Subscript(slice=ast.Constant(str(key))) | ast.Call(
                    ast.Attribute(attr="get"), [ast.Constant(str(key)), *_]
                ) if not PLACEHOLDER.search(key):
                    terms["reads"].append(key)
                case ast.Name(text) | ast.Constant(str(text)):
                    terms["uses"] += [
                        match[0] for match in PLACEHOLDER.finditer(text) if match[1] not in self._open_constants
                    ]
                case ast.Call(function) if (
                    name := get_dotted_name(function).rpartition(".")[2]
                ) in _AGGREGATE_FUNCTIONS:
                    is_reversed = any(_unparse_node(keyword) == "reverse=True" for keyword in node.keywords)
                    terms["uses"].append(f"{name}(reverse=True)" if is_reversed else name)
        tests = " ".join(terms["tests"])
        phrases = []
        for verb, texts in terms.items():
            new_texts = [
                text
                for text in dict.fromkeys(texts)
                if not is_listed(text) and (verb == "tests" or not contains_whole_value(tests, text))
            ]
            phrases += [f"{verb} {', '.join(new_texts)}"] if new_texts else []
        return "; ".join(phrases)

    def list_calls(self, body: Cell, write_functions: Set[str], listed: set[str]) -> str:
        """Render each write, each read that is not in `listed`, and a comment on the rest. Update `listed`."""
        comments: dict[ast.AST, str] = {}
        targets: dict[ast.AST, str] = {}
        for node in _walk_in_source_order(body):
            match node:
                case ast.For(target, items, loop_body):
                    comments |= dict.fromkeys(_walk_in_source_order(loop_body), _describe_loop(target, items))
                case ast.While(body=loop_body):
                    comments |= dict.fromkeys(_walk_in_source_order(loop_body), "  # repeated")
                case (
                    ast.ListComp(element, [loop, *_])
                    | ast.SetComp(element, [loop, *_])
                    | ast.GeneratorExp(element, [loop, *_])
                ):
                    comments |= dict.fromkeys(_walk_in_source_order([element]), _describe_loop(loop.target, loop.iter))
                case ast.Assign([ast.Name()], value, type_comment):
                    if type_comment == "paged":
                        comments |= dict.fromkeys(_walk_in_source_order([node]), "  # all pages")
                    call = value.value if isinstance(value, ast.Subscript) else value
                    suffix = _unparse_node(value).removeprefix(_unparse_node(call))
                    targets[call] = f"{_unparse_node(node.targets[0])} = \0{suffix}"
        lines = []
        for node in _walk_in_source_order(body):
            if name := self._external_calls.get(node):
                text = _render_call(node, name)
                if text not in listed or name in write_functions:
                    lines.append(targets.get(node, "\0").replace("\0", text) + comments.get(node, ""))
                listed.add(text)
        code = " ".join(lines)
        summary = self._describe_usage(
            body, lambda text: text in listed or f"'{text}'" in code or ("{{" in text and text in code)
        )
        listed.update(re.split(r"(?:^|; )\w+ |, ", summary))
        return "\n".join([*([f"# {summary}"] if summary else []), *lines]) or "..."


def _is_slot_assignment(node: ast.stmt) -> bool:
    match node:
        case ast.Assign([ast.Name()], ast.Name(name)):
            return bool(PLACEHOLDER.fullmatch(name))
    return False


def _exits_block(node: ast.AST, is_in_loop: bool = False) -> bool:
    """Whether `node` has a `return`, or a `break` or `continue` of an enclosing loop."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not is_in_loop):
        return True
    is_in_loop = is_in_loop or isinstance(node, ast.For | ast.While)
    return any(_exits_block(child, is_in_loop) for child in ast.iter_child_nodes(node))


def _count_reads(nodes: Iterable[ast.AST], loop_variables: Set[str] = frozenset()) -> Counter[str]:
    """Count the reads of each variable, except those of a loop's variable inside that loop."""
    counts: Counter[str] = Counter()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in loop_variables:
            counts[node.id] += 1
        loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
        targets = {name for loop in loops for child in ast.walk(loop.target) for name in get_bound_names(child)}
        counts.update(_count_reads(ast.iter_child_nodes(node), loop_variables | targets))
    return counts


def _describe_loop(target: ast.expr, items: ast.expr) -> str:
    source = f" in {items.id}" if isinstance(items, ast.Name) else ""
    return f"  # for each {_unparse_node(target)}{source}"


def _render_call(call: ast.AST, name: str) -> str:
    """Render `call` with `...` for each long argument that contains no placeholder."""
    arguments = [("", _unparse_node(argument)) for argument in getattr(call, "args", [])]
    arguments += [
        (f"{keyword.arg}=", _unparse_node(keyword.value)) for keyword in getattr(call, "keywords", []) if keyword.arg
    ]
    rendered_arguments = (
        key + (text if "{{" in text or len(text) <= _MAX_ARGUMENT_LENGTH else "...") for key, text in arguments
    )
    return f"{name}({', '.join(rendered_arguments)})"
