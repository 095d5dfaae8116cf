"""Finds the checks in a run (test and build commands) and parses their output."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from trajectories.analysis.shell_commands import ShellCommand
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun, split_tool_name

_TEST_COMMAND = re.compile(
    r"(?:pytest|py\.test|unittest|nose2|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats)\b"
    r"|(?:cargo|go|dotnet|swift|mix|deno|bun|rake|rails|playwright|bazel|sbt) (?:\+\S+ )?(?:test|nextest)\b"
    r"|(?:npm|pnpm|yarn|bun) (?:-\S+ )*+(?:run )?(?:-\S+ )*+test\S*|node (?:--(?!test\b)\S+ )*+--test\b"
    r"|(?:make|just|mvnw?|gradlew?) (?:\S+ ){0,4}?(?:tests?|check|verify)\b"
    r"|(?:python (?:\S*/)?)?manage\.py test\b"
    r"|(?:(?:python|node|bash|sh|ruby) (?:\S*/)?)?(?:run_?-?tests?|tests?(?:_\w+)?|\w+[._]test)\.(?:py|m?js|sh|rb)\b"
)
_BUILD_COMMAND = re.compile(
    r"(?:cargo|go|dotnet|swift|docker) (?:build|check|vet|clippy)\b|(?:npm|pnpm|yarn) (?:run )?(?:build|lint|typecheck)"
    r"|(?:make|tsc|mypy|gcc|g\+\+|cc|clang|javac|rustc|eslint|flake8|pyright|ruff check|mvnw?|gradlew?)(?= |\Z)"
)
_NO_RUN_OPTIONS = frozenset({"--version", "--help", "-h", "--collect-only", "--co", "--no-run", "--dry-run", "--list"})
_OPTIONS_WITH_VALUE = frozenset(
    {"-p", "-n", "-c", "-o", "-s", "-W", "--tb", "--maxfail", "--cov", "--timeout", "--color"}
)
_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")
_TEST_COUNT = re.compile(
    r"(?<![\w.])(\d{1,7}) (?:tests? )?(passed|passing|failed|failing|failures?|errors?|skipped|ignored|xfailed|pending"
    r"|deselected|examples?)\b|^[#ℹ] (pass|fail|skipped|todo) (\d{1,7})$"
    r"|\b(failures|errors|skipped|Passed|Failed|Skipped|Failures|Errors|Tests run)(?:=|: +)(\d{1,7})\b",
    re.MULTILINE,
)
_RESULT_BY_PREFIX = {
    "pas": "passed",
    "exa": "passed",
    "tes": "passed",
    "fai": "failed",
    "err": "failed",
    "des": "deselected",
}
_UNITTEST_TOTAL = re.compile(r"^Ran (\d{1,7}) tests? in ", re.MULTILINE)
_PASS_OUTPUT = re.compile(r"^(?:OK\b|ok\s|PASS\b|BUILD SUCCESS|100% tests passed)|\.\.\. ok$", re.MULTILINE)
_FAILURE_OUTPUT = re.compile(
    r"^(?:FAIL(?:ED)?\b|--- FAIL|not ok |BUILD FAIL|npm (?:ERR!|error)|error(?:\[\w+\])?:"
    r"|make.{0,8}: (?:\*\*\*|\[.*Error)"
    r"|Traceback \(most|AssertionError|Segmentation fault)|: command not found|: error\b|No module named",
    re.MULTILINE,
)
_EXIT_CODE = re.compile(
    r"\b(?:exit[ _]?(?:code|status)|return_?code|exited with code)\W{1,4}(-?\d{1,4})", re.IGNORECASE
)
_FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR) ([^\s(]+)|^(?:FAIL|ERROR): \w+ \(([\w.]+)|^test (\S+) \.\.\. FAILED|^--- FAIL: (\S+)"
    r"|^(?: +location: '|test at )([^\s:]+)",
    re.MULTILINE,
)
_MAX_OUTPUT_LENGTH = 20_000


@dataclass
class CheckRun:
    step: int
    command_index: int
    command: ShellCommand
    kind: Literal["tests", "build"]
    # The arguments that select tests or build targets.
    targets: frozenset[str]
    # None if the output is inconclusive.
    passed: bool | None = None
    # Whether a later command in the script overwrote the exit code.
    exit_code_masked: bool = False
    test_counts: Counter[str] = field(default_factory=Counter)
    failed_tests: list[str] = field(default_factory=list)

    @property
    def executed_count(self) -> int:
        return self.test_counts["passed"] + self.test_counts["failed"]

    def covers_check(self, earlier: CheckRun) -> bool:
        """Whether this check reran what failed in `earlier`."""
        is_same_program = self.command.program == earlier.command.program
        if earlier.kind != self.kind:
            return earlier.kind == "build" and is_same_program
        if self.kind == "tests" and not earlier.test_counts:
            return True  # the runner never started
        if self.targets == earlier.targets or (not self.targets and is_same_program):
            return True
        may_deselect_failure = self.test_counts["deselected"] > earlier.executed_count - len(earlier.failed_tests)
        if earlier.failed_tests and self.targets and not may_deselect_failure:
            return all(any(target in name for target in self.targets) for name in earlier.failed_tests)
        return self.executed_count >= earlier.executed_count > 0


def find_checks(classified: ClassifiedRun) -> list[CheckRun]:
    checks = []
    for call in classified.calls:
        is_test_tool = split_tool_name(call.raw.tool) in (("run", "tests"), ("run", "test"), ("pytest",))
        if is_test_tool and not call.commands:
            command, targets = ShellCommand([call.raw.tool]), frozenset(call.argument_text.split())
            checks.append(_parse_check_output(CheckRun(call.step, 0, command, "tests", targets), call))
        candidates = [
            check
            for index, command in enumerate(call.commands)
            if (check := _parse_check_command(call.step, index, command))
        ]
        if candidates:
            # A call's commands share one output. It is attributed to the last test command, or else the last build.
            last_check = max(candidates, key=lambda check: (check.kind == "tests", check.command_index))
            checks.append(_parse_check_output(last_check, call))
    return checks


def is_check(command: ShellCommand) -> bool:
    return bool(_TEST_COMMAND.match(command.line[:300]) or _BUILD_COMMAND.match(command.line[:300]))


def runs_tests(text: str) -> bool:
    return bool(_TEST_COMMAND.search(text[:_MAX_OUTPUT_LENGTH]))


def _parse_check_command(step: int, command_index: int, command: ShellCommand) -> CheckRun | None:
    line = command.line[:300]
    test_match = _TEST_COMMAND.match(line)
    match = test_match or _BUILD_COMMAND.match(line)
    if not match:
        return None
    if not _NO_RUN_OPTIONS.isdisjoint(command.words) or command.line.startswith(("make -n", "make clean")):
        return None
    arguments = command.words[len(match[0].split()) :]
    targets = {
        word.removeprefix("./")
        for previous_word, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") and word not in (".", "./...", "discover", "run")
        if previous_word not in _OPTIONS_WITH_VALUE or (previous_word == "-s" and command.program == "pytest")
    }
    return CheckRun(step, command_index, command, "tests" if test_match else "build", frozenset(targets))


def parse_test_counts(output: str) -> Counter[str]:
    """Returns the test counts under the keys "passed", "failed", "skipped" and "deselected"."""
    counts: Counter[str] = Counter()
    for match in _TEST_COUNT.finditer(output):
        word = match[2] or match[3] or match[5]
        counts[_RESULT_BY_PREFIX.get(word[:3].lower(), "skipped")] += int(match[1] or match[4] or match[6])
    if totals := _UNITTEST_TOTAL.findall(output):
        counts["passed"] = max(0, sum(map(int, totals)) - counts["failed"] - counts["skipped"])
    return counts


def _parse_check_output(check: CheckRun, call: ClassifiedCall) -> CheckRun:
    output = _ANSI_COLOR.sub("", call.result[-_MAX_OUTPUT_LENGTH:]).replace("\\n", "\n").replace("\r", "")
    check.test_counts = parse_test_counts(output) if check.kind == "tests" else Counter()
    check.failed_tests = ["".join(groups) for groups in _FAILED_TEST.findall(output)[:50]]
    later_operators = [command.next_operator for command in call.commands[check.command_index : -1]]
    check.exit_code_masked = any(operator != "&&" for operator in later_operators)
    exit_codes = [int(code) for code in _EXIT_CODE.findall(call.result[:300] + "\n" + output[-300:])]

    # Passing tests may print error text, and a later command may have set the exit code.
    has_reliable_passes = check.test_counts["passed"] > 0 and not check.exit_code_masked
    has_failure_output = bool(_FAILURE_OUTPUT.search(output)) and not has_reliable_passes
    ignore_exit_code = bool(later_operators) and check.executed_count > 0
    has_error_exit = (call.raw.error or any(exit_codes)) and not ignore_exit_code
    has_reliable_exit_code = bool(exit_codes) and not check.exit_code_masked and check.command.program != "pytest"
    if check.test_counts["failed"] or has_failure_output or has_error_exit:
        check.passed = False
    elif call.raw.result is None or "[no tests to run]" in output:
        check.passed = None
    elif check.test_counts or _UNITTEST_TOTAL.search(output):
        check.passed = True if check.test_counts["passed"] else None
    elif check.kind == "build":
        check.passed = None if check.exit_code_masked else True
    elif _PASS_OUTPUT.search(output) or has_reliable_exit_code:
        check.passed = True
    return check
