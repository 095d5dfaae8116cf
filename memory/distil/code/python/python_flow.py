"""Data-flow analysis of a Python session: the functions that each statement calls, and its dependencies."""

import ast
import builtins
import datetime
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from memory.distil.code import sql
from memory.distil.code.call_detection import CodeCall, parse_python
from memory.distil.code.python.python_simplifier import is_print, simplify_statements
from memory.distil.code.quoting import SQL
from memory.distil.limits import enforce_limit
from trajectories.analysis.language.clauses import ParsedText, find_name_verb, find_tool_verb
from trajectories.analysis.language.lexicon import OBJECT_START_WORDS, PRE_VERB_WORDS
from trajectories.analysis.language.words import make_word_set, split_identifier

type FunctionPurpose = Literal["read", "effect", "answer", "docs"]

_DATA_TYPES = (str, list, dict, set, float, Counter, datetime.datetime, datetime.timedelta, re.Match, re.Pattern)
DATA_METHODS = frozenset(name for kind in _DATA_TYPES for name in dir(kind)) | {"json", "raise_for_status"}
_PURE_MODULES = make_word_set("""
    calendar collections copy csv datetime dateutil decimal difflib functools heapq itertools json math operator pprint
    random re statistics string sys textwrap time typing
""")
_MUTATING_METHODS = make_word_set("add append clear discard extend insert pop remove reverse setdefault sort update")
_DOCS_WORDS = make_word_set("doc docs documentation help inspect openapi")
_SESSION_WORDS = make_word_set("login authenticate auth signin connect cursor open client session token")
_FAILING_LINE = re.compile(r'(?:File "<[^>\n]*>"|Cell In ?\[\d+\]), line (\d+)')
_MAX_STATEMENTS = 5_000
_MAX_AST_DEPTH = 60


@dataclass(eq=False)
class PythonStatement:
    code_call: CodeCall
    node: ast.stmt
    # False from the line at which the cell failed, or for the whole failed cell if that line is unknown.
    executed: bool
    # External functions in call order, including those called through a function that the session defines.
    functions: dict[str, FunctionPurpose] = field(default_factory=dict)
    dependencies: list[PythonStatement] = field(default_factory=list)
    # The external functions that it or its transitive dependencies call.
    transitive_functions: frozenset[str] = frozenset()
    prints_output: bool = False

    def has_purpose(self, purpose: FunctionPurpose) -> bool:
        return purpose in self.functions.values() and not isinstance(self.node, ast.FunctionDef)


def get_dotted_name(node: ast.expr) -> str:
    """Return a name such as `a.b.c`. If the root of `node` is not a name, it is omitted, as in `.c`."""
    if isinstance(node, ast.Attribute):
        return f"{get_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def get_bound_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
            return [name]
    return []


class PythonSession:
    def __init__(self, cells: Iterable[CodeCall]) -> None:
        self.statements: list[PythonStatement] = []
        self.variables: set[str] = set()
        self.imports: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        # The function name of each call or reference to a function that the session does not define.
        self.external_calls: dict[ast.AST, str] = {}
        # The step numbers of the successful cells that do not parse or are nested too deeply.
        self.unparsed_steps: list[int] = []
        self._definitions: dict[str, PythonStatement] = {}
        initial_values: dict[str, int] = {}
        for code_call in cells:
            tree = parse_python(code_call.text)
            if not tree or _compute_depth(tree) > _MAX_AST_DEPTH:
                self.unparsed_steps += [] if code_call.failed else [code_call.step_number]
                continue
            enforce_limit(len(self.statements) + len(tree.body), _MAX_STATEMENTS, "Python statements")
            self.variables.update(name for node in ast.walk(tree) for name in get_bound_names(node))
            failing_line = _FAILING_LINE.search(code_call.call.result or "") if code_call.failed else None
            body = simplify_statements(tree.body, initial_values)
            for node in body:
                executed = not code_call.failed or bool(
                    failing_line and (getattr(node, "end_lineno", 0) or 0) < int(failing_line[1])
                )
                is_final_expression = node is body[-1] and isinstance(node, ast.Expr)
                self._add_statement(
                    PythonStatement(
                        code_call,
                        node,
                        executed,
                        prints_output=is_final_expression or any(map(is_print, ast.walk(node))),
                    )
                )

    def mark_requested_writes(self, task: ParsedText) -> None:
        """Classify as a write each function whose name starts with an unknown verb that `task` gives as a command."""
        commands = {
            word.text
            for previous, word, following in zip([None, *task.words], task.words, task.words[1:], strict=False)
            if following.text in OBJECT_START_WORDS and (not previous or previous.text in PRE_VERB_WORDS)
        }
        for statement in self.statements:
            for name, purpose in statement.functions.items():
                if purpose == "read" and _get_unknown_verb(name) in commands:
                    statement.functions[name] = "effect"

    def _add_statement(self, statement: PythonStatement) -> None:
        node = statement.node
        defined = self._register_imports(node)
        used = list(dict.fromkeys(iter_free_variables(node, defined)))
        statement.dependencies = [self._definitions[name] for name in used if name in self._definitions]
        for dependency in statement.dependencies:
            if isinstance(dependency.node, ast.FunctionDef):
                statement.functions |= dependency.functions
        # A call whose result is not used is made for its side effect. A REPL prints a top-level expression.
        discarded_values = {
            child.value for child in ast.walk(node) if isinstance(child, ast.Expr) and child is not node
        }
        for descendant, name in self._iter_external_calls(node):
            self.external_calls[descendant] = name
            purpose = self._classify_function(name, descendant)
            if purpose == "read" and descendant in discarded_values and _get_unknown_verb(name):
                purpose = "effect"
            statement.functions[name] = purpose if statement.functions.get(name) != "effect" else "effect"
        direct_functions = [name for name, purpose in statement.functions.items() if purpose != "docs"]
        statement.transitive_functions = frozenset(direct_functions).union(
            *(dependency.transitive_functions for dependency in statement.dependencies)
        )
        for name in defined:
            if statement.executed or name not in self._definitions or not self._definitions[name].executed:
                self._definitions[name] = statement
        self.statements.append(statement)

    def _register_imports(self, node: ast.stmt) -> set[str]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return set()
        module = getattr(node, "module", None)
        imports = {(alias.asname or alias.name).partition(".")[0]: module or alias.name for alias in node.names}
        self.imports |= imports
        self.aliases |= {alias.asname: alias.name for alias in node.names if alias.asname}
        return set(imports)

    def _iter_external_calls(self, node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
        """Yield (node, function name) for the external calls in `node`, in evaluation order."""
        for child in ast.iter_child_nodes(node):
            yield from self._iter_external_calls(child)
        if isinstance(node, ast.Call):
            if name := self._resolve_external_name(get_dotted_name(node.func), node):
                yield node, name
            if get_dotted_name(node.func) not in self.variables:
                return
            # A helper that the session defines may call an external function that is passed to it.
            for argument in node.args:
                dotted_name = get_dotted_name(argument)
                root = dotted_name.partition(".")[0]
                is_external = (
                    isinstance(argument, ast.Attribute)
                    and root
                    and root not in self.variables
                    and root not in self.imports
                )
                if is_external and (name := self._resolve_external_name(dotted_name, node)):
                    yield argument, name

    def _resolve_external_name(self, name: str, call: ast.Call) -> str:
        root, _, rest = name.partition(".")
        if root in self.variables or not root:
            method = name.rpartition(".")[2]
            is_http_get = method == "get" and bool(call.keywords or (call.args and "/" in ast.unparse(call.args[0])))
            is_api_write = method in ("add", "update", "remove", "insert") and bool(call.keywords) and "." in rest
            return rest if rest and (method not in DATA_METHODS or is_http_get or is_api_write) else ""
        is_pure = self.imports.get(root, root).partition(".")[0] in _PURE_MODULES or name.startswith("os.path.")
        if is_pure or (hasattr(builtins, root) and root not in ("open", "help", "dir")):
            return ""
        return self.aliases.get(root, root) + name[len(root) :]

    def _classify_function(self, name: str, node: ast.AST) -> FunctionPurpose:
        name_words = split_identifier(name.rpartition(".")[2])
        if not _DOCS_WORDS.isdisjoint(split_identifier(name.rpartition(".")[0])) or name in ("help", "dir"):
            return "docs"
        finishes_task = (
            name_words[-1:] == ["task"] and name_words[0] in ("complete", "finish") and _has_no_id_argument(node)
        )
        if name_words[-1:] == ["answer"] or finishes_task:
            return "answer"
        texts = [
            descendant.value
            for descendant in ast.walk(node)
            if isinstance(descendant, ast.Constant) and isinstance(descendant.value, str)
        ]
        if name_words[:1] in (["execute"], ["executemany"], ["executescript"], ["query"]) and any(
            map(SQL.match, texts)
        ):
            return "effect" if any(map(sql.find_write_verb, texts)) else "read"
        verb = find_tool_verb(name)
        is_session_call = bool(name_words) and name_words[-1] in _SESSION_WORDS
        may_be_dataframe_method = "." not in name and not {"pandas", "numpy"}.isdisjoint(self.imports.values())
        if is_session_call or may_be_dataframe_method:
            return "effect" if name_words[:1] == ["to"] and texts else "read"
        is_write = (verb and verb.is_write) or name.endswith(("commit", "mkdir", "makedirs", "rmtree"))
        return "effect" if is_write else "read"


def _get_unknown_verb(function: str) -> str:
    """Return the first word of a name such as `app.follow_artist` if the lexicon lacks it, otherwise ""."""
    words = split_identifier(function.rpartition(".")[2])
    is_api_name = "." in function and len(words) > 1 and _SESSION_WORDS.isdisjoint(words)
    return words[0] if is_api_name and not find_name_verb(words[0]) else ""


def _has_no_id_argument(node: ast.AST) -> bool:
    """Distinguish a call that ends the agent's own task from one that completes a task record by its id."""
    return not any("id" in split_identifier(keyword.arg or "") for keyword in getattr(node, "keywords", []))


def _compute_depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def iter_free_variables(node: ast.AST, defined: set[str]) -> Iterator[str]:
    """Yield the names that `node` reads before binding them. Add the names that it binds or mutates to `defined`."""
    children = list(ast.iter_child_nodes(node))
    mutated_name = ""
    match node:
        case ast.Name(name, ast.Load()) if name not in defined:
            yield name
        case ast.Assign(targets, value):
            children = [value, *targets]
        case ast.For() | ast.comprehension():
            children.sort(key=lambda child: child is not node.iter)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            children.sort(key=lambda child: not isinstance(child, ast.comprehension))
            defined = set(defined)
        case ast.Lambda() | ast.FunctionDef():
            defined.update(get_bound_names(node))
            defined = set(defined)
        case ast.AugAssign(ast.Name(name)):
            if name not in defined:
                yield name
        case ast.Subscript(value, ctx=ast.Store()):
            mutated_name = _get_root_name(value)
        case ast.Call(ast.Attribute(value, method)) if method in _MUTATING_METHODS:
            mutated_name = _get_root_name(value)
    for child in children:
        yield from iter_free_variables(child, defined)
    defined.update(get_bound_names(node), filter(None, [mutated_name]))


def _get_root_name(node: ast.expr) -> str:
    match node:
        case ast.Subscript(descendant) | ast.Call(ast.Attribute(descendant)):
            return _get_root_name(descendant)
    return node.id if isinstance(node, ast.Name) else ""
