"""Exports a playbook and its procedures as an Agent Skills directory or an AGENTS.md section."""

import io
import json
import re
import textwrap
import zipfile
from pathlib import PurePosixPath

from django.utils.text import slugify

from curation.playbooks import versions
from curation.playbooks.formatting import render_rules_markdown
from memory.models import Memory
from reuse.leaks.detector import LeakDetector
from reuse.models import Playbook
from reuse.notes.playbook_rules import BASE_FAMILY, PlaybookRule, get_family_rules, list_families, merge_rules
from reuse.notes.preview import build_unbound_note
from reuse.notes.rendering import render_body
from trajectories.analysis.language.words import split_identifier

# The name and description limits come from the Agent Skills specification.
_MAX_NAME_LENGTH = 64
_MAX_DESCRIPTION_LENGTH = 1024
_MAX_PROCEDURES = 40
_PROCEDURES_PATH = "references/procedures.md"
_PREAMBLE = "Learned from verified runs. Your own instructions come first."
_PLACEHOLDER_HELP = "A `{{name}}` stands for a value to obtain afresh for each task."


class PlaybookExporter:
    """With `family`, exports only that family's own rules, inherited rules and procedures."""

    def __init__(self, playbook: Playbook, family: str = BASE_FAMILY) -> None:
        bank, scope = playbook.bank, playbook.scope
        rules = merge_rules(versions.get_inherited_rules(bank=bank, scope=scope), playbook.rules)
        self._rules: list[PlaybookRule] = get_family_rules(rules, family) if family else rules
        memories = Memory.objects.served().filter(bank=bank, scope__in=["", scope], private_to=None)
        memories = memories.filter(tools__contains=[family]) if family else memories
        # Memories with the same title mostly differ in the order of reads, so keep the one with the most runs.
        representative_ids = memories.order_by("title", "-runs", "pk").distinct("title").values("pk")
        self._memories = list(
            Memory.objects.filter(pk__in=representative_ids).order_by("-runs", "pk")[:_MAX_PROCEDURES]
        )
        self._version = playbook.version
        slug = slugify(re.sub(r"[\W_]+", " ", f"{bank.name} {scope} {family}"))
        self.name = f"{slug[: _MAX_NAME_LENGTH - len('-playbook')].strip('-')}-playbook".lstrip("-")

    @property
    def is_empty(self) -> bool:
        return not (self._rules or self._memories)

    def render_skill_files(self) -> dict[PurePosixPath, str]:
        """Maps each file's path, under a directory named after the skill, to its content."""
        # A JSON string is also valid YAML.
        front_matter = [
            "---",
            f"name: {self.name}",
            f"description: {json.dumps(self._build_description(), ensure_ascii=False)}",
        ]
        front_matter += ["metadata:", f'  version: "{self._version}"', "---"]
        procedures = self._render_procedures("##")
        link = f"## Procedures\n\nBefore you begin, look for the task in [the procedures]({_PROCEDURES_PATH})."
        body = [f"# {self.name}", _PREAMBLE, render_rules_markdown(self._rules), link if procedures else ""]
        files = {"SKILL.md": _join_blocks("\n".join(front_matter), *body)}
        if procedures:
            files[_PROCEDURES_PATH] = _join_blocks("# Procedures", _PLACEHOLDER_HELP, *procedures)
        return {PurePosixPath(self.name, path): text for path, text in files.items()}

    def build_skill_zip(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, text in self.render_skill_files().items():
                archive.writestr(str(path), text)
        return buffer.getvalue()

    def render_agents_section(self) -> str:
        procedures = self._render_procedures("####")
        introduction = ["### Procedures", _PLACEHOLDER_HELP] if procedures else []
        title = f"## {self.name}, version {self._version}"
        return _join_blocks(title, _PREAMBLE, render_rules_markdown(self._rules, "###"), *introduction, *procedures)

    def _build_description(self) -> str:
        topics = [" ".join(split_identifier(family)) for family in list_families(self._rules)]
        topics += [" ".join(split_identifier(memory.compiled.procedure.title)) for memory in self._memories]
        topic_list = "; ".join(dict.fromkeys(filter(None, topics))) or "these tools"
        text = f"Rules and procedures learned from verified runs. Use when a task involves: {topic_list}."
        return textwrap.shorten(text, _MAX_DESCRIPTION_LENGTH, placeholder=" …")

    def _render_procedures(self, heading: str) -> list[str]:
        """Uses code blocks, so that step text is not parsed as Markdown. Omits procedures that leak a value."""
        sections = []
        for memory in self._memories:
            note = build_unbound_note(memory.compiled, memory.runs)
            title, text = " ".join(note.title.split()), render_body(note)
            if not LeakDetector.from_memory(memory.compiled).find_in_text(f"{title}\n{text}"):
                sections.append(f"{heading} {title}\n\n{textwrap.indent(text, '    ')}")
        return sections


def _join_blocks(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
