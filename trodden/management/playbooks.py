"""Helpers shared by the `improve` and `playbook` commands."""

from argparse import ArgumentParser, ArgumentTypeError

from curation.playbooks import versions
from reuse.models import Improvement
from trajectories.models import MAX_NAME_LENGTH


def add_scope_option(parser: ArgumentParser) -> None:
    parser.add_argument("--scope", default="", type=_parse_scope, help="(default: the playbook for every scope)")


def _parse_scope(text: str) -> str:
    if len(text) > MAX_NAME_LENGTH or not text.isprintable():
        raise ArgumentTypeError(f"a scope must be one line of at most {MAX_NAME_LENGTH} characters")
    return text


def format_next_steps(improvement: Improvement) -> str:
    number, bank_option = improvement.pk, f"--bank {improvement.bank.name}"
    lines = {
        Improvement.State.STAGED.value: [f"Staged. To serve it: playbook adopt {number} {bank_option}"],
        Improvement.State.UNCHANGED.value: ["Nothing was staged."],
    }.get(improvement.state, [f"Result {number} is {improvement.state}."])
    if any(attempt.state == "suggested" for attempt in versions.decode_report(improvement).tried):
        lines.append(f"To take a suggestion on your own judgment: playbook approve {number} EDIT {bank_option}")
    return "\n".join(lines)
