from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from banks.errors import RequestRefusedError
from curation.audit.change_log import format_count
from curation.playbooks import enforcement, versions
from curation.playbooks.export import PlaybookExporter
from curation.playbooks.formatting import format_report, format_rule
from reuse.models import Improvement, Playbook
from trajectories.factories import create_redactor
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.playbooks import add_scope_option, format_next_steps
from trodden.management.review_output import AUTHOR

# Maps each action to its positional arguments and help text. `Command._handle_<action>` implements it.
_ACTIONS = {
    "show": ([], "print the active rules"),
    "history": ([], "list the versions"),
    "result": (["RESULT"], "print a result of `improve` again"),
    "adopt": (["RESULT"], "serve a staged result"),
    "discard": (["RESULT"], "discard a staged result"),
    "approve": (["RESULT", "EDIT"], "add an unscored suggestion"),
    "restore": (["VERSION"], "restore a version; 0 has no rules"),
    "remove": (["RULE"], "remove a rule"),
    "enforce": (["RULE"], "make a rule a verification check"),
    "skill": (["DIRECTORY"], "write an Agent Skill into a skills directory"),
    "agents-md": ([], "print a section for an AGENTS.md"),
}


class Command(BaseCommand):
    help = "Show, adopt, restore or export a playbook."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for name, (arguments, help_text) in _ACTIONS.items():
            action = actions.add_parser(name, help=help_text, description=help_text)
            for argument in arguments:
                action.add_argument(argument.lower(), metavar=argument, type=Path if argument == "DIRECTORY" else int)
            add_bank_option(action)
            if "RESULT" not in arguments:
                add_scope_option(action)
            if name in ("skill", "agents-md"):
                action.add_argument("--family", default="", metavar="TOOL", help="only what needs this tool")

    def handle(self, *, action: str, bank: str, scope: str = "", **options: Any) -> None:
        self.bank = get_bank(bank)
        self.playbook = versions.get_active_version(bank=self.bank, scope=create_redactor().redact_text(scope))
        self.family = options.get("family", "")
        arguments = [options[name.lower()] for name in _ACTIONS[action][0]]
        try:
            self.stdout.write(getattr(self, f"_handle_{action.replace('-', '_')}")(*arguments))
        except (RequestRefusedError, OSError) as error:
            raise CommandError(error) from error

    def _handle_show(self) -> str:
        rules, scope = self.playbook.rules, self.playbook.scope
        enforced_rules = enforcement.filter_enforced_rules(bank=self.bank, scope=scope, rules=rules)
        lines = [f"Version {self.playbook.version}: {format_count(len(rules), 'rule')}."]
        for number, rule in enumerate(rules, 1):
            if rule in enforced_rules:
                suffix = " (a check)"
            elif enforcement.convert_to_check(rule, scope):
                suffix = " (can be enforced)"
            else:
                suffix = ""
            lines.append(f"{number:>3}. {format_rule(rule)}{suffix}")
        return "\n".join(lines)

    def _handle_history(self) -> str:
        history = versions.list_versions(bank=self.bank, scope=self.playbook.scope)
        lines = [
            f"{playbook.version}  {playbook.created:%Y-%m-%d %H:%M}  {playbook.author}: {playbook.summary}"
            for playbook in history
        ]
        return "\n".join(lines) or "No version has been adopted."

    def _handle_result(self, number: int) -> str:
        improvement = self._get_improvement(number)
        return f"{format_report(versions.decode_report(improvement))}\n\n{format_next_steps(improvement)}"

    def _handle_adopt(self, number: int) -> str:
        return _describe_active_version(versions.adopt_result(improvement=self._get_improvement(number), author=AUTHOR))

    def _handle_discard(self, number: int) -> str:
        versions.discard_result(improvement=self._get_improvement(number))
        return f"Result {number} is discarded."

    def _handle_approve(self, number: int, edit_number: int) -> str:
        return _describe_active_version(
            versions.approve_suggestion(improvement=self._get_improvement(number), number=edit_number, author=AUTHOR)
        )

    def _handle_restore(self, version: int) -> str:
        return _describe_active_version(
            versions.restore_version(bank=self.bank, scope=self.playbook.scope, version=version, author=AUTHOR)
        )

    def _handle_remove(self, number: int) -> str:
        return _describe_active_version(versions.remove_rule(playbook=self.playbook, number=number, author=AUTHOR))

    def _handle_enforce(self, number: int) -> str:
        versions.enforce_rule(playbook=self.playbook, number=number, author=AUTHOR)
        return "From now on, a run that breaks this rule waits for review."

    def _handle_skill(self, directory: Path) -> str:
        exporter = self._build_export()
        for path, text in exporter.render_skill_files().items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text, "utf-8")
        return str(directory / exporter.name)

    def _handle_agents_md(self) -> str:
        return self._build_export().render_agents_section()

    def _build_export(self) -> PlaybookExporter:
        exporter = PlaybookExporter(self.playbook, self.family)
        if exporter.is_empty:
            raise RequestRefusedError("There are no rules or procedures to export.")
        return exporter

    def _get_improvement(self, number: int) -> Improvement:
        if improvement := self.bank.improvements.filter(pk=number).first():
            return improvement
        raise RequestRefusedError(f"{self.bank} has no result {number}.")


def _describe_active_version(playbook: Playbook) -> str:
    return f"Version {playbook.version} is in force, with {format_count(len(playbook.rules), 'rule')}."
