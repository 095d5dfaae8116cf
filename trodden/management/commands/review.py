from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from django.core.management import BaseCommand, CommandError

from banks.errors import VersionConflictError
from curation.audit.change_log import format_count
from memory.consolidation import approval
from memory.services import release_memories
from trajectories import services
from trajectories.models import Status, Trajectory
from trajectories.run import Call
from trajectories.verdicts import review_queue
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.review_output import AUTHOR, format_command, format_groups, process_pending_runs, sanitize_line

_TARGET_DESCRIPTIONS = {
    "list": "",
    "queue": "",
    "recheck": "",
    "show": "a procedure's or a run's id",
    "approve": "a procedure's or a run's id",
    "reject": "a procedure's or a run's id",
    "undo": "the id that a ruling printed",
    "release": "a held procedure's id",
    "hold": "on or off",
}


class Command(BaseCommand):
    help = (
        "Work on the review queue: list its procedures or runs; show, approve or reject a procedure's runs or one "
        "run; undo a ruling; hold new procedures with side effects (on or off) and release one; recheck all runs."
    )
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", nargs="?", default="list", choices=list(_TARGET_DESCRIPTIONS))
        parser.add_argument("target", nargs="?", default="", metavar="ID")
        add_bank_option(parser)
        parser.add_argument("--reason", default="", help="stored with an approval or a rejection")
        parser.add_argument("--limit", type=int, default=20, help="the maximum number of rows (default: 20)")

    def handle(self, *, action: str, target: str, bank: str, reason: str, limit: int, **options: Any) -> None:
        if bool(target) != bool(_TARGET_DESCRIPTIONS[action]):
            raise CommandError(f"`review {action}` takes {_TARGET_DESCRIPTIONS[action] or 'no id'}.")
        self.bank, self.target, self.reason, self.limit = get_bank(bank), target, reason, max(limit, 1)
        try:
            self.stdout.write("\n".join(getattr(self, f"_handle_{action}")()))
        except (VersionConflictError, UnicodeEncodeError) as error:
            raise CommandError(error) from error

    def _handle_list(self) -> list[str]:
        lines = [f"Waiting for review: {format_count(review_queue.count_waiting_runs(bank=self.bank), 'run')}."]
        lines += format_groups(review_queue.list_procedure_groups(bank=self.bank, limit=self.limit))
        if held_memories := approval.get_held_memories(bank=self.bank)[: self.limit]:
            lines += ["Held procedures, each served once you `review release` it:"]
            lines += [
                f"  {memory.pk}  {format_count(memory.runs, 'run')}  {sanitize_line(memory.title)}"
                for memory in held_memories
            ]
        return lines

    def _handle_queue(self) -> list[str]:
        runs = review_queue.get_review_queue(bank=self.bank)[: self.limit]
        return [line for run in runs for line in _format_run_summary(run)] or ["No run waits for review."]

    def _handle_show(self) -> list[str]:
        procedure_runs = list(review_queue.get_review_queue(bank=self.bank, procedure=self.target)[: self.limit])
        runs = procedure_runs or [self._get_run()]
        example = runs[-1]
        lines = [line for run in runs for line in _format_run_summary(run)]
        lines += ["", f"The steps of {sanitize_line(str(example))}:"]
        for number, step in enumerate(example.run.steps, 1):
            if isinstance(step, Call):
                text = f"{sanitize_line(f'{step.tool} {step.args}')} → {sanitize_line(step.result or '', 60)}"
            else:
                text = f"{step.role}: {sanitize_line(step.text, 150)}"
            lines.append(f"{number:4}. {text}")
        return lines

    def _is_procedure(self) -> bool:
        return review_queue.get_review_queue(bank=self.bank, procedure=self.target).exists()

    def _get_run(self) -> Trajectory:
        if run := Trajectory.objects.current().filter(bank=self.bank, external_id=self.target).first():
            return run
        raise CommandError(f"The bank {self.bank} has no waiting procedure and no run with the id {self.target}.")

    def _handle_approve(self) -> list[str]:
        return self._apply_ruling(Status.VERIFIED)

    def _handle_reject(self) -> list[str]:
        return self._apply_ruling(Status.REJECTED)

    def _apply_ruling(self, status: Status) -> list[str]:
        is_approval = status == Status.VERIFIED
        if self._is_procedure():
            rule_on_group = review_queue.approve_group if is_approval else review_queue.reject_group
            expected_version = review_queue.get_last_verdict_id()
            ruling = rule_on_group(
                bank=self.bank,
                procedure=self.target,
                author=AUTHOR,
                reason=self.reason,
                expected_version=expected_version,
            )
        else:
            rule_on_run = review_queue.approve_run if is_approval else review_queue.reject_run
            ruling = rule_on_run(trajectory=self._get_run(), author=AUTHOR, reason=self.reason)
        skipped_message = f" Left for a look of their own: {format_count(ruling.left, 'run')}." if ruling.left else ""
        return [
            f"{'Approved' if is_approval else 'Rejected'} {format_count(ruling.runs, 'run')}.{skipped_message}",
            process_pending_runs(self.bank),
            f"To take it back: {format_command(self.bank, 'review', 'undo', str(ruling.id))}",
        ]

    def _parse_target_uuid(self) -> UUID:
        try:
            return UUID(self.target)
        except ValueError:
            raise CommandError(f"{self.target} is not the id of a ruling or of a held procedure.") from None

    def _handle_undo(self) -> list[str]:
        run_count = review_queue.undo_ruling(bank=self.bank, ruling_id=self._parse_target_uuid(), author=AUTHOR)
        return [f"Undid the ruling on {format_count(run_count, 'run')}.", process_pending_runs(self.bank)]

    def _handle_release(self) -> list[str]:
        held_memories = approval.get_held_memories(bank=self.bank).filter(pk=self._parse_target_uuid())
        if not release_memories(memories=held_memories):
            raise CommandError(f"The bank {self.bank} has no held procedure with the id {self.target}.")
        return ["It is now served."]

    def _handle_hold(self) -> list[str]:
        if self.target not in ("on", "off"):
            raise CommandError(f"`review hold` takes on or off, not {self.target!r}.")
        approval.set_review_policy(bank=self.bank, hold_new_changes=self.target == "on")
        behaviour = "wait for one approval" if self.target == "on" else "are served at once"
        return [f"New procedures that change something {behaviour}."]

    def _handle_recheck(self) -> list[str]:
        return [
            f"Checked {format_count(services.recheck_runs(bank=self.bank), 'run')} again.",
            process_pending_runs(self.bank),
        ]


def _format_run_summary(run: Trajectory) -> list[str]:
    reasons = [f"    {sanitize_line(reason, 200)}" for reason in services.get_status_reasons(trajectory=run)]
    return [f"{sanitize_line(str(run), 500)} ({run.status})  {sanitize_line(run.task, 80)}", *reasons]
