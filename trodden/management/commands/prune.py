import getpass
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db.models import QuerySet

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation import erasure
from curation.audit import reverting
from curation.audit.change_log import format_count
from curation.models import Change, OutcomeCategory
from curation.retention import archive_purge, memory_filters, retention_policies
from curation.retention.memory_filters import Criteria
from curation.staleness import STALE_REASONS
from memory.models import Memory, MemoryState
from trodden.management.banks import add_bank_option, get_bank

_MAX_LOG_LINES = 30
_PROGRESS_STEP_PERCENT = 10


class Command(BaseCommand):
    help = "Show which memories would be archived and, with --yes, archive them. Also restores, purges and forgets."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        parser.add_argument("--yes", action="store_true", help="apply the changes (default: dry run)")
        filter_group = parser.add_argument_group("filters (a memory must match all of them)")
        filter_group.add_argument("--id", dest="ids", action="append", metavar="ID", help="may be repeated")
        filter_group.add_argument(
            "--reason", choices=[memory_filters.ANY_REASON, *STALE_REASONS], help="why it is stale"
        )
        filter_group.add_argument("--record", choices=OutcomeCategory.values)
        filter_group.add_argument("--unused-days", type=int, metavar="N")
        filter_group.add_argument("--tool", metavar="NAME")
        filter_group.add_argument("--scope")
        filter_group.add_argument("--metadata", metavar="KEY=VALUE", help="which all of its runs have")
        filter_group.add_argument("--all", action="store_true", help="every memory of the bank")
        action_group = parser.add_argument_group("instead of archiving").add_mutually_exclusive_group()
        action_group.add_argument("--restore", action="store_true", help="serve archived memories again")
        action_group.add_argument(
            "--purge", action="store_true", help="permanently delete archived memories and their runs"
        )
        action_group.add_argument("--policy", metavar="NAME", help="run this retention policy now")
        action_group.add_argument("--forget-subject", metavar="SUBJECT", help="erase this subject's runs")
        action_group.add_argument("--forget-value", metavar="VALUE", help="remove this value everywhere")
        action_group.add_argument("--undo", type=int, metavar="N", help="revert this entry of the audit log, at once")
        action_group.add_argument("--log", action="store_true", help="show the latest entries of the audit log")

    def handle(self, *, bank: str, yes: bool, **options: Any) -> None:
        self.bank: Bank = get_bank(bank)
        self.confirmed, self.author = yes, f"{getpass.getuser()} (command line)"
        filters = {name: options[name] for name in Criteria.__struct_fields__ if options[name] is not None}
        actions = [name for name in ("policy", "forget_subject", "forget_value", "undo") if options[name] is not None]
        try:
            if not (actions or options["log"]):
                self._change_memories(memory_filters.parse_criteria(filters), options)
            elif filters or options["all"]:
                raise CommandError("Filters apply only to archiving, --restore and --purge.")
            elif options["log"]:
                self._print_audit_log()
            elif actions == ["undo"]:
                self._undo_change(options["undo"])
            elif actions == ["policy"]:
                self._run_policy(options["policy"])
            else:
                self._erase_target(options["forget_subject"] or "", options["forget_value"] or "")
        except (RequestRefusedError, erasure.ErasureFailedError) as error:
            raise CommandError(error) from error

    def _change_memories(self, criteria: Criteria, options: dict[str, Any]) -> None:
        if criteria == Criteria() and not options["all"]:
            raise CommandError("Say which memories with a filter, such as --reason any or --unused-days 90, or --all.")
        # Typically an unset shell variable. Ignoring the filter would select more memories than intended.
        if empty_filters := [name for name in Criteria.__struct_fields__ if options[name] == ""]:
            raise CommandError(f"--{empty_filters[0]} is empty.")
        memories = memory_filters.get_matching_memories(bank=self.bank, criteria=criteria)
        if options["restore"]:
            self._restore_memories(memories.filter(state=MemoryState.ARCHIVED))
        elif options["purge"]:
            plan = archive_purge.plan_purge(memories=memories.filter(state=MemoryState.ARCHIVED))
            self._print_memories(plan.kept, "Kept, as their runs also stand behind other memories")
            if self._confirm_plan(plan.memories, f"To delete for good, with {format_count(plan.runs, 'run')}"):
                self._print_changes(
                    archive_purge.purge_memories(memories=memories, author=self.author, token=plan.token)
                )
        else:
            plan = archive_purge.plan_prune(memories=memories)
            self._print_memories(plan.kept, "Kept, as they are pinned")
            if self._confirm_plan(plan.memories, "To archive"):
                self._print_changes(
                    archive_purge.prune_memories(
                        memories=memories, author=self.author, token=plan.token, reason=str(criteria)
                    )
                )

    def _restore_memories(self, memories: QuerySet[Memory]) -> None:
        if self._confirm_plan(archive_purge.list_memories(memories), "To restore"):
            self._print_changes(archive_purge.restore_memories(memories=memories, author=self.author))

    def _run_policy(self, name: str) -> None:
        if not (policy := self.bank.retention_policies.filter(name=name).first()):
            raise CommandError(f"The bank {self.bank} has no retention policy named {name}. The admin adds them.")
        plan = retention_policies.plan_policy(policy=policy)
        if self._confirm_plan(plan.memories, "To archive"):
            self._print_changes(retention_policies.run_policy(policy=policy, token=plan.token))

    def _erase_target(self, subject: str, value: str) -> None:
        target = erasure.Target(subject=subject, value=value)
        preview = erasure.preview_erasure(bank=self.bank, target=target)
        self.stdout.write(f"Found in: {preview}.")
        if not self.confirmed:
            self._print_texts(preview.matches, "To replace")
        self._print_texts(preview.similar, "Kept, as they are other values or words")
        if not self.confirmed:
            self._print_verdict_changes(preview, "To empty and reject")
            self.stdout.write("Nothing has changed. Add --yes to forget it, which cannot be undone.")
            return
        job = erasure.start_erasure(bank=self.bank, target=target, author=self.author, token=preview.token)
        self.stdout.write(f"{job} has started. If this command is interrupted, the worker finishes it.")
        self.printed_percent = 0
        findings = erasure.run_to_completion(job, self._print_progress)
        self._print_verdict_changes(findings, "Emptied and rejected")
        self.stdout.write("Forgotten. Later imports and recalls will leave it out too.")

    def _print_texts(self, texts: list[erasure.MatchedText], heading: str) -> None:
        if texts:
            self.stdout.write(f"{heading}:")
        for text in texts:
            self.stdout.write(f"  {format_count(text.rows, 'row'):>11}  {text.text}")

    def _print_verdict_changes(self, findings: erasure.Findings, heading: str) -> None:
        if findings.verdict_changes:
            self.stdout.write(f"{heading}: {format_count(findings.verdict_change_count, 'run')}")
        for change in findings.verdict_changes:
            self.stdout.write(f"  {change.before:>11}  {change.run}")
        self.stdout.write(f"Every {'other ' if findings.verdict_changes else ''}run keeps its verdict.")

    def _print_progress(self, progress: erasure.Progress) -> None:
        if progress.percent >= self.printed_percent + _PROGRESS_STEP_PERCENT and not progress.finished:
            self.printed_percent = progress.percent
            self.stdout.write(f"  {progress.percent}% scanned")
            self.stdout.flush()

    def _undo_change(self, change_id: int) -> None:
        if not (change := self.bank.changes.filter(pk=change_id).first()):
            raise CommandError(f"The audit log of {self.bank} has no entry {change_id}. --log lists them.")
        self.stdout.write(f"{reverting.revert_change(change=change, author=self.author)}.")

    def _print_audit_log(self) -> None:
        for change in list(self.bank.changes.defer("diff")[:_MAX_LOG_LINES])[::-1]:
            self.stdout.write(f"{change.pk:>6}  {change.created:%Y-%m-%d %H:%M}  {change.author}: {change}")

    def _print_memories(self, memories: list[archive_purge.Listed], heading: str) -> None:
        if memories:
            self.stdout.write(f"{heading}: {format_count(len(memories), 'memory')}")
        for memory in memories:
            self.stdout.write(
                f"  {memory.id}  {memory.state:8}  {format_count(memory.runs, 'run'):>11}  {memory.title}"
            )

    def _confirm_plan(self, memories: list[archive_purge.Listed], heading: str) -> bool:
        self._print_memories(memories, heading)
        if not (memories and self.confirmed):
            self.stdout.write("Nothing has changed. Add --yes to go ahead." if memories else "There is nothing to do.")
        return bool(memories) and self.confirmed

    def _print_changes(self, changes: list[Change]) -> None:
        for change in changes:
            undo_hint = (
                f" To undo: prune --bank {self.bank} --undo {change.pk}" if reverting.is_revertible(change) else ""
            )
            self.stdout.write(f"{change}.{undo_hint}")
