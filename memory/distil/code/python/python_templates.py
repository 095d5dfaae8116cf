"""Converts Python statements into templates: literals become slots, and variables get names without values."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memory.distil.code.literal_templates import LiteralTemplater, VariableRenamer
from memory.distil.code.python.python_flow import (
    DATA_METHODS,
    PythonSession,
    PythonStatement,
    get_bound_names,
    get_dotted_name,
)
from memory.distil.code.python.python_simplifier import PAGINATION_WORDS
from memory.distil.code.quoting import SQL, URL
from memory.distil.origins import ValueTrace
from memory.distil.technical_words import is_technical_word
from memory.procedure import PLACEHOLDER, format_placeholder
from trajectories.analysis.language.words import (
    contains_whole_value,
    has_only_dictionary_words,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)

_SIZE_WORDS = PAGINATION_WORDS | make_word_set("limit size timeout indent")
_TIMESTAMP_WORDS = make_word_set("date time at timestamp")
_UNIT_FACTORS = (2, 7, 24, 60, 100, 1000, 1024, 3600)
# With the first day of a month, and the first or last second of a day.
_DATE_FORMAT = re.compile(r"(?:%-?[a-zA-Z]|[-/:., T]|0[01]|23:59:59)+")
_WORDLESS_PATTERN = re.compile(r"(?:\\.|0-9|a-z|A-Z|\{\d(?:,\d?)?\}|[^\w\\])++", re.ASCII)
_FILE_MODES = make_word_set("r w a rb wb r+")
# Replaces each expression of an f-string while the surrounding text is templated as one string.
_EXPRESSION_MARKER = "?"


class PythonLiteral(NamedTuple):
    node: ast.expr
    value: Any
    # The parameter, field or variable (with the prefix "=") that receives the value.
    name: str


class PythonLiteralExtractor:
    """Distinguishes the data literals in a session's code from the vocabulary of the APIs that it calls."""

    def __init__(self, session: PythonSession, literals: LiteralTemplater, docs: str) -> None:
        self.session, self.literals, self.docs = session, literals, docs
        nodes = [node for statement in session.statements for node in ast.walk(statement.node)]
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self.namespaces = {part for name in session.external_calls.values() for part in name.split(".")[:-1]}
        keywords = [keyword.arg or "" for node in session.external_calls for keyword in getattr(node, "keywords", [])]
        literals.interface_words |= {
            word for name in [*session.external_calls.values(), *keywords] for word in split_identifier(name)
        }
        # The keys of a mapping that the code builds itself are data.
        self._lookup_tables = {
            get_dotted_name(node.value)
            for node in nodes
            if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant | ast.Slice | ast.UnaryOp)
        } | {
            get_dotted_name(candidate.targets[0])
            for candidate in nodes
            if isinstance(candidate, ast.Assign) and _is_lookup_table(candidate.value)
        }
        self._fields_by_variable = {
            get_dotted_name(node.targets[0]): field
            for node in nodes
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Subscript | ast.Call)
            if (field := _find_read_key(node.value))
        }
        self._namespaces_by_keyword = defaultdict(set)
        for node, function in session.external_calls.items():
            for keyword in getattr(node, "keywords", []):
                if isinstance(keyword.value, ast.Constant) and not literals.is_in_task(str(keyword.value.value)):
                    self._namespaces_by_keyword[keyword.arg].add((_get_namespace(function), keyword.value.value))
        self._compared_values = {
            normalize_text(str(node.value))
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(self.parents.get(node), ast.Compare)
        }

    def iter_literals(self, node: ast.AST, name: str = "value") -> Iterator[PythonLiteral]:
        match node:
            case ast.List(items) | ast.Set(items) | ast.Tuple(items) if self._is_value_list(node, items):
                yield PythonLiteral(node, [item.value for item in items if isinstance(item, ast.Constant)], name)
            case ast.Constant(value):
                if not self._is_vocabulary(node, name):
                    yield PythonLiteral(node, value if isinstance(value, str | int | float) else repr(value), name)
            case ast.FormattedValue(value):
                yield from self.iter_literals(value, name)
            case _:
                for child in ast.iter_child_nodes(node):
                    yield from self.iter_literals(child, self._infer_slot_name(node, child) or name)

    def _is_value_list(self, node: ast.expr, items: list[ast.expr]) -> bool:
        kinds = {type(item.value) if isinstance(item, ast.Constant) else None for item in items}
        is_positional_tuple = isinstance(node, ast.Tuple) and not isinstance(self.parents.get(node), ast.Compare)
        if kinds not in ({str}, {int}) or is_positional_tuple:
            return False
        return not all(isinstance(item, ast.Constant) and self._is_vocabulary(item, "") for item in items)

    def _infer_slot_name(self, parent: ast.AST, child: ast.AST) -> str:
        match parent:
            case ast.keyword(str(name)) if name not in ("key", "json", "data", "params"):
                return self._qualify_keyword(parent, name)
            case ast.Assign([ast.Name(name)]):
                return f"={name}"
            case ast.Dict(keys, values) if child in values:
                key = keys[values.index(child)]
                return str(key.value) if isinstance(key, ast.Constant) and self.is_field(key) else ""
            case ast.Compare(left, [operator, *_]):
                field = self._find_tested_field(parent)
                is_keyword = isinstance(operator, ast.In | ast.NotIn) and isinstance(left, ast.Constant)
                return f"{field}_keyword".lstrip("_") if is_keyword else field
            case ast.GeneratorExp(ast.Compare(ops=[ast.In()]) as test) if isinstance(child, ast.comprehension):
                return f"{self._find_tested_field(test)}_keywords".lstrip("_")
            case ast.Slice():
                return "count"
            case ast.Call(function) if parent in self.session.external_calls:
                return "_".join(split_identifier(get_dotted_name(function).rpartition(".")[2])[-1:])
        return ""

    def _qualify_keyword(self, keyword: ast.keyword, name: str) -> str:
        """Prefix `name` with the call's namespace if each namespace takes its own value, as with passwords."""
        uses = self._namespaces_by_keyword[name]
        namespace = _get_namespace(self.session.external_calls.get(self.parents[keyword], ""))
        is_ambiguous = len(uses) > 1 and len(uses) == len(dict(uses)) == len(set(dict(uses).values()))
        return f"{namespace}_{name}" if is_ambiguous and namespace in dict(uses) and namespace else name

    def _find_tested_field(self, test: ast.Compare) -> str:
        """Return the field that `test` reads, directly or through a variable, or ""."""
        nodes = list(ast.walk(test))
        keys = [node for node in nodes if isinstance(node, ast.Constant)]
        keys += [key for node in nodes if isinstance(node, ast.Name) and (key := self._fields_by_variable.get(node.id))]
        return next((str(key.value) for key in keys if self.is_field(key)), "")

    def is_field(self, node: ast.Constant) -> bool:
        key = node.value
        match self.parents.get(node):
            case ast.Subscript(owner) | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(), *_]) as parent:
                owner_name = get_dotted_name(owner)
                is_key_position = node is getattr(parent, "args", [node])[0]
                if not is_key_position or (owner_name and owner_name in self._lookup_tables):
                    return False
            case ast.Dict(keys) if node in keys:
                pass
            case _:
                return False
        if not isinstance(key, str) or not self.literals.is_field(key):
            return False
        if f'"{key}"' not in self.docs and not self.literals.is_key(key):
            return False
        is_data = normalize_text(key) in self._compared_values or normalize_text(key) in self.literals.result_values
        return not is_data or f'"{key}"' in self.docs or self._is_result_key(key)

    def _is_date_slice(self, slice_node: ast.Slice) -> bool:
        match self.parents[slice_node]:
            case ast.Subscript(ast.Subscript(slice=ast.Constant(str(key)))):
                return not _TIMESTAMP_WORDS.isdisjoint(split_identifier(key))
        return False

    def _is_result_key(self, key: str) -> bool:
        results = list(self.literals.builder.tracer.results.values())[:40]
        return any(field.key == key for source in results for field in source.fields[:200])

    def _is_vocabulary(self, node: ast.Constant, name: str) -> bool:
        value, parent = node.value, self.parents.get(node)
        if isinstance(value, bool):
            return not (isinstance(parent, ast.keyword) and self.parents.get(parent) in self.session.external_calls)
        if isinstance(value, int | float):
            is_index = isinstance(parent, ast.Subscript | ast.AugAssign | ast.UnaryOp) and value in (0, 1)
            is_index |= isinstance(parent, ast.Slice) and self._is_date_slice(parent)
            is_size = value <= 1000 and not _SIZE_WORDS.isdisjoint(split_identifier(name))
            is_round_argument = get_dotted_name(getattr(parent, "func", node)) == "round"
            is_unit = (isinstance(parent, ast.BinOp) and value in _UNIT_FACTORS) or is_round_argument
            return (
                is_index
                or value == 0
                or ((value == 1 or is_size or is_unit) and not self.literals.is_in_task(f"{value:g}"))
            )
        if not isinstance(value, str):
            return value is None or value is Ellipsis
        if value in self.namespaces or self.is_field(node) or self.literals.is_vocabulary(value):
            return True
        function = get_dotted_name(parent.func) if isinstance(parent, ast.Call) else ""
        if function.endswith(("strftime", "strptime")) and "%" in value and _DATE_FORMAT.fullmatch(value):
            return True
        if function.startswith("re.") and len(value) < 80 and _WORDLESS_PATTERN.fullmatch(value):
            return True
        if function.endswith("open"):
            return value in _FILE_MODES
        # Keep an option value that is in the documentation and not in the task.
        is_option = (
            isinstance(parent, ast.keyword)
            and re.fullmatch(r"[-+]?[a-z_]{2,30}", value)
            and has_only_dictionary_words(value)
        )
        return (
            bool(is_option)
            and contains_whole_value(self.docs, value.lstrip("+-"))
            and not self.literals.is_in_task(value.replace("_", " "))
        )


def _get_namespace(function: str) -> str:
    return "".join(function.split(".")[-2:-1])


def _find_read_key(node: ast.expr) -> ast.Constant | None:
    """Return the key of `record['key']`, also inside `int(...)` or before `.lower()`."""
    match node:
        case ast.Subscript(slice=ast.Constant(str()) as key) | ast.Call(
            ast.Attribute(attr="get"), [ast.Constant(str()) as key, *_]
        ):
            return key
        case ast.Subscript(inner) | ast.Call(ast.Attribute(inner), []) | ast.Call(ast.Name(), [inner]):
            return _find_read_key(inner)
    return None


def _is_lookup_table(node: ast.expr) -> bool:
    return isinstance(node, ast.DictComp) or (
        isinstance(node, ast.Call) and get_dotted_name(node.func).endswith(("Counter", "dict"))
    )


class PythonTemplater:
    """Rewrites statements in place. Call `rewrite_statement` in run order."""

    def __init__(self, extractor: PythonLiteralExtractor, statements: Sequence[PythonStatement]) -> None:
        self.extractor, self.session, self.literals = extractor, extractor.session, extractor.literals
        nodes = [node for statement in statements for node in ast.walk(statement.node)]
        fields = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and extractor.is_field(node)]
        values = {
            word
            for statement in statements
            for literal in extractor.iter_literals(statement.node)
            for word in split_words(str(literal.value))
        }
        allowed_words = self.literals.interface_words | {word for field in fields for word in split_identifier(field)}
        loops = (node for node in nodes if isinstance(node, ast.For | ast.comprehension))
        self._loop_variables = {
            name for loop in loops for node in ast.walk(loop.target) for name in get_bound_names(node)
        }
        value_words = values | self.literals.task_values
        variable_words = {word for name in self.session.variables for word in split_identifier(name)}
        # A variable named after the value that it was filtered by would mislead when the value changes.
        literals = (literal for statement in statements for literal in extractor.iter_literals(statement.node))
        variable_words -= {normalize_text(str(literal.value)) for literal in literals} | self.literals.task_values
        allowed_words |= {"keyword", *filter(is_technical_word, variable_words)}
        self.renamer = VariableRenamer(allowed_words, value_words)

    def rewrite_statement(self, statement: PythonStatement) -> None:
        self.literals.step_number = statement.code_call.step_number
        values = {literal.node: literal for literal in self.extractor.iter_literals(statement.node)}
        for node in list(ast.walk(statement.node)):
            self._rename_identifiers(node)
            if isinstance(node, ast.Constant) and node not in values and self.extractor.parents.get(node) not in values:
                self.literals.allow_text(str(node.value))
        self._replace_literals(statement.node, values)

    def _replace_literals(self, node: ast.AST, values: dict[ast.expr, PythonLiteral]) -> None:
        if isinstance(node, ast.JoinedStr) and self._template_sql_f_string(node):
            values = {key: literal for key, literal in values.items() if key not in node.values}
        for field, old_value in ast.iter_fields(node):
            new_children = []
            for child in old_value if isinstance(old_value, list) else [old_value]:
                if isinstance(child, ast.expr) and child in values:
                    child = self._template_literal(values[child], isinstance(node, ast.JoinedStr))
                elif isinstance(child, ast.JoinedStr) and (placeholder := self._template_prose(child, values)):
                    child = ast.Name(placeholder)
                elif isinstance(child, ast.AST):
                    self._replace_literals(child, values)
                new_children.append(child)
            setattr(node, field, new_children if isinstance(old_value, list) else new_children[0])

    def _template_prose(self, node: ast.JoinedStr, values: dict[ast.expr, PythonLiteral]) -> str:
        """Return one placeholder for an f-string of the agent's own prose, instead of one per fragment, or ""."""
        fragments = [values[part] for part in node.values if part in values]
        texts = [str(fragment.value) for fragment in fragments]
        expressions = [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
        descendants = [descendant for expression in expressions for descendant in ast.walk(expression)]
        if len(texts) < 2 or not all(" " in text for text in texts) or SQL.match("?".join(texts)):
            return ""
        if any(descendant in values or descendant in self.session.external_calls for descendant in descendants):
            return ""
        if any(self.literals.is_in_task(text.strip()) and len(split_words(text)) > 1 for text in texts):
            return ""
        hint = f"write a text that includes {', '.join(dict.fromkeys(map(ast.unparse, expressions)))}"
        slot = self.literals.builder.get_or_create_slot(
            self._get_slot_name(fragments[0]), texts, ValueTrace("agent"), hint=hint
        )
        return format_placeholder(slot.name)

    def _get_slot_name(self, literal: PythonLiteral) -> str:
        if literal.name.startswith("="):
            return self.renamer(literal.name[1:])
        return literal.name if self.literals.is_field(literal.name) else "value"

    def _template_sql_f_string(self, node: ast.JoinedStr) -> bool:
        """Template an f-string of SQL as one statement, with a marker per expression. Return True on success."""
        expressions = [part for part in node.values if not isinstance(part, ast.Constant)]
        text = "".join(
            str(part.value) if isinstance(part, ast.Constant) else _EXPRESSION_MARKER for part in node.values
        )
        pieces = self.literals.template_string(text, "sql").split(_EXPRESSION_MARKER) if SQL.match(text) else []
        if len(pieces) != len(expressions) + 1:
            return False
        pairs = zip(map(ast.Constant, pieces), [*expressions, ast.Constant("")], strict=True)
        node.values = [part for pair in pairs for part in pair]
        return True

    def _template_literal(self, literal: PythonLiteral, in_f_string: bool) -> ast.expr:
        value, name = literal.value, self._get_slot_name(literal)
        if isinstance(value, bool):
            return ast.Name(self.literals.builder.template_value(value, self.literals.step_number, name, {}))
        if not isinstance(value, str):
            return ast.Name(self.literals.template_as_slot(value, name))
        parent = self.extractor.parents.get(literal.node)
        is_concatenated = isinstance(parent, ast.JoinedStr | ast.BinOp)
        starts_route = value.startswith(("/", "?", "&")) and not value.startswith("//")
        is_route = is_concatenated and starts_route and "." not in value and " " not in value
        if is_route or (in_f_string and URL.match(value) and "[" not in value):
            return ast.Constant(self.literals.template_url(value))
        text = self.literals.template_string(value, name)
        return ast.Name(text) if PLACEHOLDER.fullmatch(text) and not in_f_string else ast.Constant(text)

    def _rename_identifiers(self, node: ast.AST) -> None:
        parent = self.extractor.parents.get(node)
        match node:
            case ast.Name(name):
                node.id = self._rename_variable(name, parent)
            case ast.arg(name):
                node.arg, node.annotation = self._rename_variable(name, parent), None
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                node.name = self.renamer(name, "helper")
            case ast.Global(names) | ast.Nonlocal(names):
                node.names = [self.renamer(name) for name in names]
            case ast.keyword(str(name)):
                called = get_dotted_name(parent.func) if isinstance(parent, ast.Call) else ""
                is_declared = parent in self.session.external_calls or self.literals.is_field(name)
                node.arg = self.literals.allow_text(name if is_declared and called != "dict" else self.renamer(name))
            case ast.Attribute(attr=name):
                is_known = name in DATA_METHODS or self.literals.is_field(name) or self._is_called(node)
                node.attr = self.literals.allow_text(name if is_known else self.renamer(name))
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.ExceptHandler(name=str(name)):
                node.name = self.renamer(name)
            case ast.MatchMapping(rest=str(name)):
                node.rest = self.renamer(name)
            case ast.alias(name):
                node.asname = None
                self.literals.allow_text(f"{name} {getattr(parent, 'module', '')}")

    def _is_called(self, node: ast.AST) -> bool:
        parent = self.extractor.parents.get(node)
        if isinstance(parent, ast.Attribute):
            return self._is_called(parent) and parent.attr not in DATA_METHODS
        return node in self.session.external_calls or (isinstance(parent, ast.Call) and parent.func is node)

    def _rename_variable(self, name: str, parent: ast.AST | None) -> str:
        is_free = name not in self.session.variables
        is_call_receiver = isinstance(parent, ast.Attribute) and self._is_called(parent)
        is_predefined = hasattr(builtins, name) or name in self.session.imports or is_call_receiver
        if is_free and (is_predefined or (isinstance(parent, ast.Call) and get_dotted_name(parent.func) == name)):
            return self.literals.allow_text(self.session.aliases.get(name, name))
        fallback_name = "item" if name in self._loop_variables else "computed"
        if isinstance(parent, ast.Assign) and (function := self.session.external_calls.get(parent.value, "")):
            fallback_name = "_".join(split_identifier(function.rpartition(".")[2])[1:]) or fallback_name
        return self.literals.allow_text(self.renamer(name, fallback_name))
