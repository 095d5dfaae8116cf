"""Converts a shell command into a template one syntax node at a time, so that no text is copied unchecked."""

import re
from collections.abc import Sequence
from itertools import islice
from posixpath import dirname

from tree_sitter import Node

from memory.distil.code.literal_templates import LiteralTemplater, VariableRenamer, is_personal_path
from memory.distil.code.quoting import SQL
from memory.distil.code.shell.shell_classifier import find_main_program_index, strip_wrappers
from memory.distil.code.vocabulary import (
    BUILD_TOOLS,
    CHECK_PROGRAMS,
    INTERPRETERS,
    LAUNCHERS,
    OPERAND_PROGRAMS,
    SOURCE_EXTENSIONS,
    TOOL_WORDS,
)
from memory.distil.origins import ValueTrace
from memory.distil.procedure_builder import may_be_constant
from memory.distil.technical_words import is_technical_word
from memory.procedure import PLACEHOLDER, format_placeholder
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import contains_whole_value, normalize_text, split_identifier
from trajectories.analysis.shell_parser import WRAPPERS, get_literal, get_text, get_words

_FLAG = re.compile(r"(--[a-z][a-z\d-]{0,40}|-[a-zA-Z]{1,4}\d?|-[a-z]{5,10}|--?|-\d\d?)(?:(=)(.*))?", re.DOTALL)
_UNQUOTED = re.compile(r"[\w@%+=:,./*~-]+")
_SCRIPT_PROGRAMS = ("sed", "awk", "perl", "jq")
_OPERAND_SLOT_NAMES = {
    "grep": "pattern",
    "rg": "pattern",
    "echo": "text",
    "printf": "text",
    "sqlite3": "database",
    "mkdir": "folder",
}
_PREFIX_WORDS = WRAPPERS.union(*LAUNCHERS)
_VERSION = re.compile(r"v?\d+\.\d+\.\d+\S*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.+)", re.DOTALL)
_FLAG_SLOT_NAMES = {"-m": "message", "-o": "output", "-H": "header", "-k": "filter", "-b": "name", "-n": "count"}
_MAX_SEARCHED_RESULTS = 40


def is_target(program: str, previous_word: str) -> bool:
    """Whether the word after `previous_word` is a target of the build tool `program`, as in `npm run codegen`."""
    return program in BUILD_TOOLS and previous_word in (program, "run")


class ShellTemplater:
    def __init__(self, literals: LiteralTemplater, created_paths: frozenset[str] = frozenset()) -> None:
        """`created_paths` holds the files that the run created, which may not exist in another run."""
        self.literals, self.created_paths = literals, created_paths
        relative_paths = map(literals.to_relative_path, created_paths)
        literals.source_directories.update(
            dirname(path)
            for path in relative_paths
            if path.rpartition(".")[2] in SOURCE_EXTENSIONS and "/" in path and not is_personal_path(path)
        )
        self.renamer = VariableRenamer(set(), literals.task_values)
        self._local_variables: set[str] = set()
        self._listed_names: dict[str, bool] = {}

    def template_node(self, node: Node, name: str = "value") -> str:
        if (text := get_literal(node)) is not None:
            return self._template_word(text, name, is_unquoted=node.type in ("word", "concatenation"))
        match node.type:
            case "command":
                return self._template_command(node)
            case "comment":
                return ""
            case "heredoc_redirect":
                return self._template_heredoc(node)
            case "variable_name":
                return self._template_variable(node)
            case "variable_assignment":
                variable = self._template_variable(node.children[0])
                name, value = normalize_text(variable), get_literal(node.children[-1])
                if value and variable.isupper() and node.parent and node.parent.type == "command":
                    return f"{variable}={self._template_setting(value, name, get_words(node.parent))}"
            case "file_redirect":
                name = "file"
            case "string_content":
                return re.sub(r'([\\$`"])', r"\\\1", self._template_string_content(get_text(node), name))
            case "command_substitution":
                return f"$({'; '.join(filter(None, map(self.template_node, node.named_children)))})"
            case "file_descriptor" | "special_variable_name" | "test_operator":
                return get_text(node)[:3]
        if not node.children:
            return self.literals.template_as_slot(get_text(node), name) if node.is_named else node.type
        return self._join_children(node, [self.template_node(child, name) for child in node.children])

    def _join_children(self, node: Node, pieces: list[str]) -> str:
        text, end = "", node.start_byte
        for child, piece in zip(node.children, pieces, strict=True):
            gap = (node.text or b"")[end - node.start_byte : child.start_byte - node.start_byte]
            if b"\n" in gap and b"\\" not in gap:
                text += "\n"
            elif gap:
                text += " "
            text += piece
            end = child.end_byte
        return text

    def _template_command(self, node: Node) -> str:
        words = get_words(node)
        program = strip_wrappers(words)[0] if words else ""
        word_nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        program_index = find_main_program_index(words)
        prefix_nodes, program_nodes = set(word_nodes[:program_index]), word_nodes[program_index : program_index + 1]
        pieces, previous_word, position = [], "", 0
        for child in node.children:
            word_node = child.children[0] if child.type == "command_name" else child
            text = get_literal(word_node)
            if text is None:
                pieces.append(self.template_node(child))
            elif flag := _FLAG.fullmatch(text):
                pieces.append(self._template_flag(flag))
            elif (assignment := _ASSIGNMENT.fullmatch(text)) and (child in prefix_nodes or assignment[1].isupper()):
                pieces.append(self._template_assignment(assignment[1], assignment[2], words))
            else:
                is_program_name = (
                    child.type == "command_name"
                    # After an option it may be the option's value, as in `sudo -u NAME`.
                    or (child in program_nodes and not previous_word.startswith("-"))
                    or (child in prefix_nodes and text in _PREFIX_WORDS)
                    or (previous_word == "-m" and "python" in program)
                )
                is_allowed = (
                    self.is_program(text) or (child in prefix_nodes and text in _PREFIX_WORDS)
                    if is_program_name
                    else self.is_subcommand(program, text, position, previous_word)
                )
                name = self._choose_slot_name(program, previous_word, position, text)
                if is_allowed:
                    pieces.append(self.literals.allow_text(re.sub(r"^\./(?=[\w-]+/)", "", text)))
                elif is_target(program, previous_word) and not is_program_name and _UNQUOTED.fullmatch(text):
                    pieces.append(self.literals.template_as_slot(text, "target", is_scope_specific=True))
                elif (
                    (program == "cd" or text in self.literals.source_directories)
                    and text.isidentifier()
                    and not self.literals.is_vocabulary(text)
                ):
                    pieces.append(self.literals.template_as_slot(text, "directory", is_scope_specific=True))
                else:
                    pieces.append(self.template_node(word_node, name))
                if not is_program_name:
                    position += 1
            previous_word = text or ""
        return self._join_children(node, pieces)

    def _template_assignment(self, name: str, value: str, words: list[str]) -> str:
        """Template a `NAME=value` after `env` or `make`, which the grammar parses as a plain word."""
        variable = self._rename_variable(name, value)
        return f"{variable}={self._template_setting(value, normalize_text(variable), words)}"

    def _template_setting(self, value: str, name: str, words: list[str]) -> str:
        """Template the `value` of a variable of the command `words`. A task does not configure a check."""
        is_check = not CHECK_PROGRAMS.isdisjoint(words[:4])
        is_chosen_by_task = not is_check and any(
            word.text.startswith(normalize_text(value)) for word in self.literals.task.parse.words
        )
        provenance = self.literals.builder.provenance
        is_setting = value in ("0", "1") or (value.isalpha() and provenance.is_environment_text(value))
        if is_setting and not is_chosen_by_task:
            return self.literals.allow_text(value)
        return self._template_word(value, name)

    def _template_flag(self, flag: re.Match[str]) -> str:
        name, equals, value = flag.groups()
        is_known_flag = len(name) < 6 or self.literals.is_field(name.lstrip("-"))
        if name[1:].isdecimal() and self.literals.is_in_task(name[1:]):
            return f"-{self.literals.template_as_slot(int(name[1:]), 'count')}"
        if not is_known_flag:
            return self.literals.template_as_slot(flag[0], "option", is_scope_specific=True)
        return self.literals.allow_text(name) + (f"={self._template_word(value, name)}" if equals else "")

    def is_program(self, text: str) -> bool:
        is_created = text in self.created_paths or text.removeprefix("./") in self.created_paths
        if is_created or not _UNQUOTED.fullmatch(text) or is_personal_path(text):
            return False
        if "/" in text or "." in text.strip("."):
            parts = re.split(r"[/.]", re.sub(r"\.\w{1,3}$", "", text))
            has_known_words = all(self.literals.is_field(part) for part in parts if part)
            is_repository_name = has_known_words or self._is_listed(text.rpartition("/")[2], parts[:-1])
            return is_repository_name and not self.literals.is_in_task(text.removeprefix("./"))
        if text in OPERAND_PROGRAMS | INTERPRETERS | TOOL_WORDS:
            return True
        return text.isascii() and normalize_text(text) not in self.literals.task_values

    def _is_listed(self, name: str, directories: Sequence[str] = ()) -> bool:
        """Whether a result shows the script or target `name`, as a listing or a Makefile does, and not as data."""
        if name not in self._listed_names:
            tracer, words = self.literals.builder.tracer, split_identifier(name)
            results = list(islice(tracer.results.values(), _MAX_SEARCHED_RESULTS))
            tracer.budget.spend(characters=sum(len(source.text) for source in results))
            self._listed_names[name] = (
                any(contains_whole_value(source.text, name) for source in results)
                and may_be_constant(name)
                and self.literals.task_values.isdisjoint(words)
                and not any(map(tracer.provenance.is_subject_word, words))
                and not any(map(tracer.provenance.is_instance_value, [name, *words]))
            )
        return self._listed_names[name] and all(map(self.literals.is_field, filter(None, directories)))

    def is_subcommand(self, program: str, text: str, position: int, previous_word: str) -> bool:
        if program in INTERPRETERS and not position and previous_word == program:
            return "." in text and self.is_program(text)
        if program in OPERAND_PROGRAMS or position > 1 or (previous_word.startswith("-") and position):
            return False
        is_keyword = re.fullmatch(r"[a-z][a-z:_-]*", text) and (
            self.literals.is_field(text) or (is_target(program, previous_word) and self._is_listed(text))
        )
        is_data = text in self.literals.task_values or self.literals.builder.provenance.is_instance_value(text)
        if not is_keyword or is_data:
            return False
        is_script_subcommand = program in INTERPRETERS and "." in previous_word
        if (not position or is_script_subcommand) and not previous_word.startswith("-"):
            return (
                not self.literals.is_in_task(text)
                or text in TOOL_WORDS
                or bool(find_tool_verb(text))
                or program == "git"
                or program in BUILD_TOOLS
            )
        # After a verb comes its operand, as in `cargo add serde`. After a noun comes a subcommand: `go mod tidy`.
        is_command_group = program in BUILD_TOOLS and not (
            previous_word.startswith("-") or find_tool_verb(previous_word)
        )
        if program != "git" and (is_command_group or text in TOOL_WORDS) and not self.literals.is_in_task(text):
            return True
        return program != "git" and (text in CHECK_PROGRAMS or previous_word == "run" or bool(find_tool_verb(text)))

    def _choose_slot_name(self, program: str, previous_word: str, position: int, text: str) -> str:
        is_script_operand = program in _SCRIPT_PROGRAMS and not position
        is_inline_script = program in INTERPRETERS and previous_word in ("-c", "-e", "-lc")
        if is_script_operand or is_inline_script:
            return "script"
        if previous_word.startswith("--") and self.literals.is_field(previous_word[2:]):
            return previous_word[2:]
        previous_word = f"-{previous_word[-1]}" if previous_word.startswith("-") else ""
        if previous_word == "-n" and not text.isdecimal():
            return "name"
        if previous_word in _FLAG_SLOT_NAMES or (not position and program in _OPERAND_SLOT_NAMES):
            return _FLAG_SLOT_NAMES.get(previous_word) or _OPERAND_SLOT_NAMES[program]
        if _VERSION.fullmatch(text):
            return "version"
        return "test" if program in CHECK_PROGRAMS else "path" if re.search(r"/|\w\.[a-z]", text) else "name"

    def _template_word(self, text: str, name: str, is_unquoted: bool = False) -> str:
        if text.isdecimal() and text.isascii() and len(text) < 16 and not text.startswith("0"):
            if text == "1" and not self.literals.is_in_task(text):
                return self.literals.allow_text(text)
            return self.literals.template_as_slot(int(text), name)
        if name == "script":
            template = self.literals.template_as_slot(text, name, hint="write it for this task")
        elif name in ("message", "name") and self._is_composed(text):
            slot = self.literals.builder.get_or_create_slot(
                name, [text], ValueTrace("agent"), hint="write it for this task"
            )
            template = format_placeholder(slot.name)
        else:
            template = self.literals.template_string(text, name)
        sample_text = PLACEHOLDER.sub("x", template)
        if _UNQUOTED.fullmatch(sample_text) and (is_unquoted or "*" not in sample_text) and "://" not in sample_text:
            return template
        if "'" not in template:
            return f"'{template}'"
        return '"' + re.sub(r'([\\$`"])', r"\\\1", template) + '"'

    def _is_composed(self, text: str) -> bool:
        """Whether the agent built `text`, such as a commit message or a migration's name, from words of the task."""
        words = split_identifier(text)
        is_phrase = bool(re.fullmatch(r"[^\W\d][\w .,:()'-]*", text)) and ("_" in text or " " in text)
        has_task_word = any(map(self.literals.is_in_task, words[:20]))
        return is_phrase and has_task_word and not (SQL.match(text) or self.literals.is_copied(text))

    def _template_string_content(self, text: str, name: str) -> str:
        """Template the `text` next to an expansion in a double-quoted string."""
        if re.fullmatch(r"/[\w/-]*\?\S*", text) and "//" not in text:
            return self.literals.template_url(text)
        if text.startswith("/"):
            return self.literals.template_fragment(text, "name")
        return self.literals.template_string(text, name)

    def _template_heredoc(self, node: Node) -> str:
        """Convert a here-document into a here-string, which is quoted like any other word."""
        body = "".join(get_text(child) for child in node.children if child.type == "heredoc_body").strip()
        template = self.literals.template_structured(body, "text")
        word = (
            self._template_word(body, "text")
            if template
            else self.literals.template_as_slot(body, "text", hint="write it for this task")
        )
        return " ".join(
            [f"<<< {word}", *(self.template_node(child) for child in node.children if child.type == "file_redirect")]
        )

    def _template_variable(self, node: Node) -> str:
        """Keep the name of an environment variable, which is part of a program's interface. Rename local variables."""
        name, parent = get_text(node), node.parent
        if parent and parent.type in ("variable_assignment", "for_statement"):
            is_exported = parent.parent and parent.parent.type in ("command", "declaration_command")
            self._local_variables.update([] if is_exported else [name])
        value = get_text(parent.children[-1]) if parent and parent.type == "variable_assignment" else ""
        return self._rename_variable(name, value)

    def _rename_variable(self, name: str, value: str) -> str:
        value_words = self.literals.task_values | set(split_identifier(value))
        contains_value = any(word in value_words and not is_technical_word(word) for word in split_identifier(name))
        is_allowed = (
            name not in self._local_variables and name.isupper() and self.literals.is_field(name) and not contains_value
        )
        return self.literals.allow_text(name if is_allowed or name.isdecimal() else self.renamer(name))
