import json

import pytest
from msgspec.structs import replace

from curation import staleness
from curation.staleness.availability import iter_availability
from memory import queries
from memory.models import Hint, Memory
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Call, Message, Outcome, Run
from trodden import pipeline

MISSING_SCRIPT = "bash: line 1: scripts/release.sh: No such file or directory"


def build_shell_call(command, result="ok", error=False):
    return Call("Bash", {"command": command}, result, error)


def build_run(task, *calls, scope="shop", success=True):
    steps = [Message("user", task), *calls, Message("assistant", "Done.")]
    return Run(format="openai", id=task, task=task, steps=steps, scope=scope, outcome=Outcome(success))


def build_release_run(version, **fields):
    calls = [build_shell_call(f"./scripts/release.sh {version}", f"tagged v{version}"), build_shell_call("git push")]
    return build_run(f"Cut release {version}", *calls, **fields)


def build_renamed_run(**fields):
    failure = build_shell_call("scripts/release.sh 1.7.0", MISSING_SCRIPT, True)
    calls = [failure, build_shell_call("scripts/publish.sh 1.7.0", "tagged v1.7.0"), build_shell_call("git push")]
    return build_run("Cut release 1.7.0", *calls, **fields)


@pytest.fixture
def bank(harness):
    harness.ingest_sample_runs(runs=1)
    return Memory.objects.get().bank


def ingest_runs(bank, *runs):
    store_runs(bank=bank, runs=list(runs))
    pipeline.drain_queues()


def get_memory(task):
    return Memory.objects.get(contributions__trajectory__external_id=task)


def test_missing_script_makes_its_memory_stale_until_a_run_shows_it_working(bank):
    ingest_runs(bank, build_release_run("1.5.0"), build_release_run("2.5.0", scope="other"))
    ingest_runs(bank, build_renamed_run())
    memory = get_memory("Cut release 1.5.0")
    assert staleness.explain_staleness(memory) == "A newer run shows that scripts/release.sh no longer exists."
    assert (memory.state_evidence["runs"], memory.state_evidence["step"]) == (["Cut release 1.7.0"], 2)
    assert list(Memory.objects.filter(state="stale")) == [memory]
    ingest_runs(bank, build_run("Show the release usage", build_shell_call("scripts/release.sh --help", "usage")))
    staleness.sweep_bank(bank=bank)
    assert not Memory.objects.filter(state="stale").exists()


@pytest.mark.parametrize(
    "later_runs",
    [[build_renamed_run(success=False)], [build_renamed_run(), build_release_run("1.8.0")]],
    ids=["failed run", "works again in the same batch"],
)
def test_unverified_or_outdated_evidence_is_ignored(bank, later_runs):
    ingest_runs(bank, build_release_run("1.5.0"))
    ingest_runs(bank, *later_runs)
    staleness.sweep_bank(bank=bank)
    assert not Memory.objects.filter(state="stale").exists()


def test_sweep_keeps_a_memory_that_a_curator_reinstated(bank):
    ingest_runs(bank, build_release_run("1.5.0"), build_renamed_run())
    assert staleness.reinstate_memories(memories=Memory.objects.all()) == 1
    staleness.sweep_bank(bank=bank)
    assert get_memory("Cut release 1.5.0").state == "active"


def test_hint_that_names_a_missing_command_is_withdrawn(bank):
    texts = ["Changes are checked with `./scripts/release.sh --dry-run`.", "Changes are checked with `make release`."]
    for number, text in enumerate(texts):
        Hint.objects.create(id=number, bank=bank, scope="shop", text=text, runs=2)
    ingest_runs(bank, build_renamed_run())
    assert list(Hint.objects.filter(text__in=texts).values_list("text", flat=True)) == texts[1:]


def build_directory_run(action, user, *calls):
    write = Call("directory", {"action": action, "uid": user}, json.dumps({"ok": True}))
    return build_run(f"{action.title()} the account {user}", *calls, write)


def test_operation_is_listed_retired_and_marked_stale_apart_from_its_tool(bank):
    ingest_runs(bank, *(build_directory_run(action, "uid-1001") for action in ("unlock", "suspend", "delete")))
    counts = {tool.name: tool.memories for tool in queries.list_tools(bank=bank, name_substring="directory")}
    assert counts == {"directory": 3, "directory unlock": 1, "directory suspend": 1, "directory delete": 1}
    assert list(queries.get_tool_usage(bank=bank, tool="directory unlock").parameter_sources) == ["uid"]
    failure = Call("directory", {"action": "suspend", "uid": "uid-2002"}, "Unknown action: suspend", True)
    ingest_runs(bank, build_directory_run("disable", "uid-2002", failure))
    assert list(Memory.objects.filter(state="stale")) == [get_memory("Suspend the account uid-1001")]
    assert staleness.retire_tool(bank=bank, tool="directory unlock", author="") == 1
    assert staleness.retire_tool(bank=bank, tool="directory", author="") == 2


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("CI=1 flake8 src | tail", "bash: flake8: command not found", ["flake8"]),
        ("flake8", "zsh: command not found: flake8", ["flake8"]),
        ("./bin/lint", "sh: 1: ./bin/lint: not found", ["bin/lint"]),
        ("python3 tools/gen.py", "python3: can't open file '/srv/app/tools/gen.py': [Errno 2]", ["tools/gen.py"]),
        ("make docs", "make: *** No rule to make target 'docs'.  Stop.", ["make docs"]),
        ("npm run lint", 'npm error Missing script: "lint"', ["npm run lint"]),
        ("python manage.py dump", "Unknown command: 'dump'", ["manage.py dump"]),
        ("cat scripts/release.sh", "cat: scripts/release.sh: No such file or directory", []),
        ("scripts/release.sh", "scripts/release.sh: line 4: jq: command not found", []),
        ("cd docs && scripts/release.sh", MISSING_SCRIPT, []),
        ("scripts/release.sh", "bash: scripts/release.sh: Permission denied", []),
    ],
)
def test_only_the_invoked_program_is_reported_missing(command, output, expected):
    run = build_run("Task", build_shell_call(command, output, True))
    assert [entry.invocation.name for entry in iter_availability(run) if not entry.is_available] == expected


def test_command_that_works_later_in_the_run_is_not_missing(bank):
    run = build_renamed_run()
    ingest_runs(bank, build_release_run("1.5.0"))
    ingest_runs(bank, replace(run, steps=[*run.steps[:2], build_shell_call("/srv/shop/scripts/release.sh 1.7.0")]))
    assert not Memory.objects.filter(state="stale").exists()
