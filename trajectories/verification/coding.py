"""Determines whether a run that edits files ended with passing checks."""

import re
from collections.abc import Iterator

from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_commands import ShellCommand
from trajectories.verification.check_runs import CheckRun, is_check
from trajectories.verification.file_edits import INTERPRETERS, VIEWER_PROGRAMS, FileEdit
from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedRun

_NON_CODE_PATH = re.compile(
    r"\.(?:md|rst|log|out|pyc|bak|orig)\Z|(?:\A|/)(?:CHANGE\w+|NEWS|README|\.gitignore|__pycache__|\.\w+_cache)\b"
)
# These are read-only, or `find_edits` already reports their writes.
_IGNORED_PROGRAMS = VIEWER_PROGRAMS | make_word_set("""
    ls cd pwd echo printf grep rg find wc diff cmp which true exit test [ stat file tree sort uniq cut awk tr jq date du
    sleep export set source . mkdir rm tee gh submit }
""")
_IGNORED_GIT_SUBCOMMANDS = make_word_set(
    "status diff log show add commit push branch tag remote rev-parse blame ls-files config"
)
_BUILD_REQUEST = re.compile(r"\b(?:build|compil|lint|type.?(?:check|error)|mypy|tsc\b|warning)")
_RUN_REQUEST = re.compile(r"\A\W*(?:please )?(?:re-?)?(?:run|check|verify|build)\b")
_MAX_CHECKS = 200


def iter_findings(
    classified: ClassifiedRun, edits: list[FileEdit], checks: list[CheckRun]
) -> Iterator[VerificationFinding]:
    code_edits = [edit for edit in edits if _affects_checks(edit)]
    if not checks:
        if code_edits:
            message = "It changed files and ran no test or build."
            yield VerificationFinding(message, [code_edits[-1].step], "doubt", "unchecked")
        return
    # A position is (step, command index).
    edit_positions = [(edit.step, edit.command_index) for edit in code_edits]
    last_write = max([*edit_positions, *_iter_shell_writes(classified)], default=(0, 0))
    last_write_step, _ = last_write
    # `>=`, because a check that redirects its output to a file has the same position as that write.
    later_checks = [check for check in checks if (check.step, check.command_index) >= last_write]
    last_check = next((check for check in reversed(later_checks) if check.kind == "tests"), checks[-1])
    fixed_without_edit = last_write_step < last_check.step and any(check.passed is False for check in checks)
    if failed_check := _find_unresolved_failure(checks[-_MAX_CHECKS:]):
        message = f"The check at step {failed_check.step} failed, and no later one shows the same passing."
        yield VerificationFinding(message, [failed_check.step], "fault", "check-failed")
    elif early_failure := next((check for check in checks[:-_MAX_CHECKS] if check.passed is False), None):
        message = f"The check at step {early_failure.step} failed, and only the last {_MAX_CHECKS} checks are compared."
        yield VerificationFinding(message, [early_failure.step], "doubt", "unchecked")
    elif not later_checks:
        message = f"Step {last_write_step} changed something after the last check."
        yield VerificationFinding(message, [last_check.step, last_write_step], "doubt", "unchecked")
    elif not last_check.passed:
        message = f"The output of step {last_check.step} does not show that anything passed."
        yield VerificationFinding(message, [last_check.step], "doubt", "unchecked")
    elif not code_edits and not fixed_without_edit:
        if _RUN_REQUEST.match(classified.request_text):
            message = f"The check that was asked for passed at step {last_check.step}."
            yield VerificationFinding(message, [last_check.step], "evidence", "passed")
        else:
            message = "The checks pass, but the run changed nothing."
            yield VerificationFinding(message, [last_check.step], "doubt", "unchecked")
    elif last_check.kind == "tests" or _BUILD_REQUEST.search(classified.request_text):
        message = f"The {last_check.kind} passed at step {last_check.step}, after the last change."
        yield VerificationFinding(message, sorted({last_write_step, last_check.step} - {0}), "evidence", "passed")


def _affects_checks(edit: FileEdit) -> bool:
    deletes_temporary_file = edit.operation == "delete" and edit.created_by_run
    return not deletes_temporary_file and not _NON_CODE_PATH.search(edit.path[-200:])


def _iter_shell_writes(classified: ClassifiedRun) -> Iterator[tuple[int, int]]:
    for call in classified.filter_calls("shell"):
        yield from ((call.step, index) for index, command in enumerate(call.commands) if _may_write(command))


def _may_write(command: ShellCommand) -> bool:
    if command.program == "git":
        return _IGNORED_GIT_SUBCOMMANDS.isdisjoint(command.operands[:2]) and "-b" not in command.words
    has_inline_script = bool(command.heredoc) or not {"-c", "-e", "-p"}.isdisjoint(command.words)
    if command.program in INTERPRETERS and has_inline_script:
        return False
    return "-delete" in command.words or not (command.program in _IGNORED_PROGRAMS or is_check(command))


def _find_unresolved_failure(checks: list[CheckRun]) -> CheckRun | None:
    passed_checks: list[CheckRun] = []
    for check in reversed(checks):
        if check.passed:
            passed_checks.append(check)
        elif check.passed is False and not any(later.covers_check(check) for later in passed_checks):
            return check
    return None
