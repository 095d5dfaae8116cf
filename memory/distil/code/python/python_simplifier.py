"""Removes Python code that is irrelevant to the procedure, and collapses pagination loops."""

import ast
from collections.abc import Callable

from trajectories.analysis.language.words import make_word_set, split_identifier

PAGINATION_WORDS = make_word_set("page offset cursor skip")
_MIN_COLLAPSED_KEYWORDS = 3
_PRINT_FUNCTIONS = make_word_set("print pprint display")


def build_comment(text: str) -> ast.stmt:
    """Return a node that unparses as a comment on the previous statement. `ast.unparse` does not validate names."""
    return ast.Expr(ast.Name(f"# {text}"))


def is_print(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _PRINT_FUNCTIONS


def _is_method_call(node: ast.AST, method: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == method


def simplify_statements(body: list[ast.stmt], initial_values: dict[str, int]) -> list[ast.stmt]:
    """Return `body` without exception handlers, docstrings, print labels and pagination loops.

    `initial_values` accumulates the integers assigned to variables, which determine the first page of a loop.
    """
    simplified: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Try | ast.TryStar) and not _has_fallback_call(node, initial_values):
            simplified += simplify_statements(node.body + node.orelse + node.finalbody, initial_values)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            for field in ("body", "orelse"):
                if getattr(node, field, None):
                    setattr(node, field, simplify_statements(getattr(node, field), initial_values) or [ast.Pass()])
            match node:
                case ast.Assign([ast.Name(name)], ast.Constant(int(start))):
                    initial_values[name] = start
                case ast.Expr(ast.Call() as call) if is_print(call):
                    call.func, call.keywords = ast.Name("print", ast.Load()), []
                    call.args = [
                        printed_value for argument in call.args for printed_value in _extract_printed_values(argument)
                    ]
            if isinstance(node, ast.If):
                node.test = _collapse_keyword_tests(node.test)
            collapsed = _collapse_pagination_loop(node, initial_values)
            if (
                collapsed
                and simplified
                and ast.unparse(simplified[-1]) == f"{ast.unparse(collapsed[0]).partition(' = ')[0]} = []"
            ):
                simplified.pop()
            simplified += collapsed or [node]
    return simplified


def _collapse_keyword_tests(test: ast.expr) -> ast.expr:
    """Return `'a' in text or 'b' in text or 'c' in text` as one `any` over a list, which takes a single slot."""
    operands = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) else []
    keywords, texts = [], set()
    for operand in operands:
        match operand:
            case ast.Compare(ast.Constant(str(keyword)), [ast.In()], [text]):
                keywords.append(keyword)
                texts.add(ast.unparse(text))
    if len(keywords) != len(operands) or len(keywords) < _MIN_COLLAPSED_KEYWORDS or len(texts) > 1:
        return test
    return ast.parse(f"any(keyword in ({texts.pop()}) for keyword in {keywords!r})", mode="eval").body


def _has_fallback_call(node: ast.Try | ast.TryStar, initial_values: dict[str, int]) -> bool:
    """Whether an exception handler makes another API call, such as an update after a failed create."""
    for handler in node.handlers:
        handler.body = simplify_statements(handler.body, initial_values) or [ast.Pass()]
    calls = (child for handler in node.handlers for child in ast.walk(handler) if isinstance(child, ast.Call))
    return any(call.keywords and isinstance(call.func, ast.Attribute) for call in calls)


def _extract_printed_values(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant():
            return []
        case ast.JoinedStr(values):
            return [value.value for value in values if isinstance(value, ast.FormattedValue)]
        case ast.Call(args=[printed_value]) if _is_method_call(node, "dumps"):
            return [printed_value]
    return [node]


def remove_prints(node: ast.stmt, is_required: Callable[[ast.AST], bool]) -> bool:
    """Remove the prints in `node` for which `is_required` is false. Return False if nothing remains of `node`."""
    if isinstance(node, ast.Expr) and is_print(node.value):
        return is_required(node)
    if not isinstance(node, ast.For | ast.While | ast.If | ast.With):
        return True
    node.body = [child for child in node.body if remove_prints(child, is_required)] or [ast.Pass()]
    if not isinstance(node, ast.With):
        node.orelse = [child for child in node.orelse if remove_prints(child, is_required)]
    return not isinstance(node.body[0], ast.Pass) or bool(getattr(node, "orelse", None)) or is_required(node)


def inline_assignment(first: ast.stmt, second: ast.stmt) -> bool:
    """Rewrite `second` in place so that `a = f(); b = a[k]` becomes `b = f()[k]`. Return whether it changed."""
    match first, second:
        case ast.Assign([ast.Name(name)], ast.Call() as call, None), ast.Assign(
            value=ast.Subscript(ast.Name(used)) as field
        ):
            if name == used:
                field.value = call
                return True
    return False


def _collapse_pagination_loop(loop: ast.stmt, initial_values: dict[str, int]) -> list[ast.stmt]:
    """Return a pagination `loop` as its first fetch, marked "paged", and its other statements, otherwise []."""
    if not isinstance(loop, ast.While | ast.For) or not (fetch := _get_fetch_assignment(loop.body[0])):
        return []
    counters = [
        keyword
        for keyword in ast.walk(fetch.value)
        if isinstance(keyword, ast.keyword) and isinstance(keyword.value, ast.Name)
        if not PAGINATION_WORDS.isdisjoint(split_identifier(keyword.arg or ""))
        and _advances_counter(loop, keyword.value.id)
    ]
    if not counters:
        return []
    counter, batch = ast.unparse(counters[0].value), ast.unparse(fetch.targets[0])
    remaining = [node for node in _get_statements_after_fetch(loop) if not _is_loop_control(node, counter, batch)]
    control_nodes = [
        descendant
        for node in _get_statements_after_fetch(loop)
        if node not in remaining
        for descendant in ast.walk(node)
    ]
    counters[0].value = ast.Constant(_get_first_page(loop, initial_values.get(counter, 0)))
    match remaining:
        case [ast.AugAssign(ast.Name(accumulator), ast.Add(), ast.Name(added))] if added == batch:
            fetch.targets, remaining = [ast.Name(accumulator, ast.Store())], []
        case [ast.Expr(ast.Call(ast.Attribute(ast.Name(accumulator), "extend"), [ast.Name(added)]))] if added == batch:
            fetch.targets, remaining = [ast.Name(accumulator, ast.Store())], []
    fetch.type_comment = "paged"
    return [fetch, *remaining, *[descendant for descendant in control_nodes if isinstance(descendant, ast.Return)][:1]]


def _get_fetch_assignment(node: ast.stmt) -> ast.Assign | None:
    """Return `node` as an assignment, or None. `items += page` and `items.extend(page)` become `items = page`."""
    match node:
        case ast.AugAssign(ast.Name(accumulator), ast.Add(), page) | ast.Expr(
            ast.Call(ast.Attribute(ast.Name(accumulator), "extend"), [page])
        ):
            return ast.copy_location(ast.Assign([ast.Name(accumulator, ast.Store())], page), node)
    return node if isinstance(node, ast.Assign) else None


def _advances_counter(loop: ast.While | ast.For, name: str) -> bool:
    if isinstance(loop, ast.For):
        return ast.unparse(loop.target) == name
    return any(
        _is_loop_control(node, name, "") for node in _get_statements_after_fetch(loop) if not isinstance(node, ast.If)
    )


def _get_statements_after_fetch(loop: ast.While | ast.For) -> list[ast.stmt]:
    match loop.body[1:]:
        case [ast.If(_, body, [ast.Break()]), *remaining] | [ast.If(_, [ast.Break()], [_, *_] as body), *remaining]:
            return [*body, *remaining]
    return loop.body[1:]


def _get_first_page(loop: ast.While | ast.For, start: int) -> int:
    match loop:
        case ast.For(iter=ast.Call(args=[ast.Constant(int(first)), _, *_])):
            return first
    return start if isinstance(loop, ast.While) else 0


def _is_loop_control(node: ast.stmt, counter: str, batch: str) -> bool:
    """Whether `node` only increments `counter` or exits the loop at the last page."""
    if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Break | ast.Return) and not node.orelse:
        tested_names = {name.id for name in ast.walk(node.test) if isinstance(name, ast.Name)}
        return tested_names <= {counter, batch, "len", "page_limit"}
    return ast.unparse(node).startswith((f"{counter} += ", f"{counter} = {counter} + "))
