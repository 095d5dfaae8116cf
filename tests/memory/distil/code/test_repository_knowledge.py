"""Repeats of a chore merge into one note that has the repository's commands and files, and no harmful step."""

import re
from itertools import permutations

import pytest

from memory.consolidation.merge import compute_signature
from memory.distil import distil_run
from trajectories.run import Call, Message, Run


def build_run(task, *steps):
    steps = [run_command(step) if isinstance(step, str) else step for step in steps]
    return Run(format="test", id=task, task=task, scope="shop", steps=[Message("user", task), *steps])


def run_command(command, result="", error=False):
    return Call("Bash", {"command": command}, result, error)


def edit_file(path):
    return Call("Edit", {"file_path": f"/home/dev/shop/{path}", "old_string": "a", "new_string": "b"}, "ok")


def create_file(path):
    return Call("Write", {"file_path": f"/home/dev/shop/{path}", "content": "b"}, "ok")


def list_workflow(note):
    return [step.text for step in note.workflow]


def distil_steps(run):
    (procedure,) = distil_run(run).procedures
    return procedure.steps


def list_commands(run):
    return [step.args["command"] for step in distil_steps(run) if "command" in step.args]


def list_hints(run):
    return [candidate.text for candidate in distil_run(run).hint_candidates]


def test_django_chore_merges_despite_exploration_chaining_and_a_commit(recall_note):
    migrate, check = "SHOP_ENV=dev python manage.py migrate", run_command("SHOP_ENV=test pytest -q", "8 passed")
    generate = "SHOP_ENV=dev python manage.py makemigrations billing -n {}".format
    edit = edit_file("billing/models.py")
    note = recall_note(
        "Add a phone field to the Customer model",
        build_run(
            "Add a phone field to the Supplier model",
            "ls",
            edit,
            generate("supplier_phone"),
            migrate,
            "scripts/dump_schema.sh",
            check,
        ),
        build_run(
            "Add a colour field to the Product model",
            edit,
            f"{generate('product_colour')} && {migrate}",
            "./scripts/dump_schema.sh",
            check,
            "git commit -am 'Add colour'",
        ),
    )
    assert note.run_count == 2
    assert list_workflow(note) == [
        'Edit(file_path="billing/models.py")',
        'Bash(command="SHOP_ENV=dev python manage.py makemigrations billing -n {{name}}")',
        f'Bash(command="{migrate}")',
        'Bash(command="scripts/dump_schema.sh")',
        'Bash(command="SHOP_ENV=test pytest -q")',
        'Only if the task asks for a commit: Bash(command="git commit -am {{message}}")',
    ]
    assert [line.text for line in note.verification] == ['Step 5 prints "passed" and no failure.']


def test_go_chore_keeps_shared_file_and_directory_of_new_file(recall_note):
    runs = [
        build_run(
            f"Add a handler for {name}",
            create_file(f"internal/handlers/{name}.go"),
            edit_file("internal/router.go"),
            "go generate ./...",
            *extra,
            "CGO_ENABLED=0 go test -race ./...",
        )
        for name, extra in [("invoices", []), ("coupons", ["go mod tidy"])]
    ]
    note = recall_note("Add a handler for refunds", *runs)
    assert list_workflow(note) == [
        'Write(file_path="internal/handlers/{{file}}")',
        'Edit(file_path="internal/router.go")',
        'Bash(command="go generate ./...")',
        'Only if the task asks for it: Bash(command="go mod tidy")',
        'Bash(command="CGO_ENABLED=0 go test -race ./...")',
    ]


def test_node_chore_keeps_directory_and_makes_installation_conditional(recall_note):
    edit, generate = edit_file("web/schema.graphql"), "cd web && npm run codegen"
    failure = run_command(generate, "Error: Cannot find module 'graphql'", error=True)
    note = recall_note(
        "Expose the price in the schema",
        build_run("Expose the price in the schema", edit, generate, "node scripts/sync_types.js", "npm test"),
        build_run(
            "Expose the stock in the schema",
            edit,
            failure,
            "npm ci",
            generate,
            "node ./scripts/sync_types.js",
            "npm run test",
        ),
    )
    assert list_workflow(note)[:4] == [
        'Edit(file_path="web/schema.graphql")',
        'Only if npm run fails with "Cannot find module …": Bash(command="npm ci")',
        'Bash(command="cd web && npm run codegen")',
        'Bash(command="node scripts/sync_types.js")',
    ]
    assert len(note.workflow) == 5 and not note.workflow[4].conditional


@pytest.mark.parametrize(
    ("task", "command", "expected"),
    [
        ("Refresh the queries", "SQLX_OFFLINE=true cargo sqlx prepare --workspace", None),
        ("Regenerate the docs", "make docs", None),
        ("Apply the schema", "uv run python manage.py migrate", None),
        ("Apply the schema", "npx prisma migrate dev", None),
        ("Publish release 1.4.0", "make publish VERSION=1.4.0", "make publish VERSION={{version}}"),
        ("Deploy to production", "ENV=prod make deploy", "ENV={{env}} make deploy"),
        ("Send the report", "make report OWNER=rose", "make report OWNER={{owner}}"),
        ("Add a parser", "cargo add serde", "cargo add {{name}}"),
    ],
)
def test_command_keeps_its_operation_and_not_its_values(task, command, expected):
    assert list_commands(build_run(task, command)) == [expected or command]


def test_script_that_the_run_wrote_is_not_a_step():
    run = build_run(
        "Fix the totals",
        create_file("reproduce.py"),
        edit_file("src/cart.py"),
        "python reproduce.py",
        run_command("ls tools", "codegen.py"),
        "python tools/codegen.py",
    )
    assert list_commands(run) == ["python tools/codegen.py"]


def test_unknown_target_is_shown_once_a_result_lists_it_or_runs_agree(recall_note):
    runs = [build_run(task, "make protoc") for task in ("Regenerate the stubs", "Regenerate all the stubs")]
    assert list_commands(runs[0]) == ["make {{target}}"]
    assert list_workflow(recall_note("Regenerate the stubs", *runs)) == ['Bash(command="make protoc")']
    listing = run_command("grep PHONY Makefile", "all lint protoc")
    assert list_commands(build_run("Regenerate the stubs", listing, "make protoc")) == ["make protoc"]


def test_different_jobs_have_different_signatures():
    commands = [
        "make docs",
        "make proto",
        "git push",
        "git push --delete origin old",
        "cargo sqlx prepare",
        "cargo insta accept",
    ]
    runs = [build_run("Do the chore", command) for command in commands]
    assert len({compute_signature(distil_run(run).procedures[0]) for run in runs}) == len(commands)


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard",
        "git clean -fd",
        "git checkout -- .",
        "git -C web stash drop",
        "git push -f origin main",
        "git push --force-with-lease",
        "rm -rf node_modules",
        "ls | xargs rm",
        "docker compose down -v",
        "npm run db:reset",
        "sqlite3 dev.db 'DROP TABLE orders'",
    ],
)
@pytest.mark.parametrize("task", ["Release version 1.3.0", "Release 1.3.0, and do not reset or remove anything"])
def test_unrequested_destructive_command_is_conditional_and_never_a_fix(task, command):
    failure = run_command("scripts/release.sh 1.3.0", "error: working tree is not clean", error=True)
    run = build_run(task, failure, command, "scripts/release.sh 1.3.0")
    (procedure,) = distil_run(run).procedures
    recovery, release = procedure.steps
    assert recovery.needs_consent and recovery.trigger == 'scripts/release.sh fails with "working tree is not clean"'
    assert not release.trigger
    assert not any("fixed it" in text for text in [*list_hints(run), *(item.text for item in procedure.pitfalls)])


@pytest.mark.parametrize(
    ("task", "command"),
    [("Delete the directory tmp/cache", "rm -rf tmp/cache"), ("Force push my branch", "git push --force")],
)
def test_requested_destructive_command_is_unconditional(task, command):
    (step,) = distil_steps(build_run(task, command))
    assert not step.trigger and not step.needs_consent


def test_request_to_remove_code_does_not_allow_a_reset():
    steps = distil_steps(build_run("Remove the legacy route", "git reset --hard", edit_file("src/app.js"), "make docs"))
    assert [step.needs_consent for step in steps] == [True, False, False]


def test_step_that_the_user_allowed_needs_consent_in_any_order_of_runs(recall_note):
    question = [Message("assistant", "The server holds a lock. May I restart it?"), Message("user", "Yes, go ahead.")]
    runs = [
        build_run("Release version 1.2.0", "scripts/release.sh 1.2.0"),
        build_run("Release version 1.3.0", *question, "git stash", "./scripts/release.sh 1.3.0"),
    ]
    for ordered_runs in permutations(runs):
        stash, release = list_workflow(recall_note("Release version 2.0.0", *ordered_runs))
        assert re.fullmatch(r'Only if .*ask first: Bash\(command="git stash"\)', stash)
        assert release == 'Bash(command="scripts/release.sh 2.0.0")'


def test_query_that_gave_the_answer_is_kept_with_its_standing_filters():
    query = "SELECT count(*) FROM orders WHERE deleted_at IS NULL AND is_internal = 0 AND country = 'ES'"
    run = build_run(
        "How many orders came from Spain?",
        run_command(f'sqlite3 var/dev.sqlite3 "{query}"', "417"),
        run_command("sqlite3 var/dev.sqlite3 'SELECT count(*) FROM orders'", "9000"),
        Message("assistant", "There are 417."),
    )
    assert query.replace("ES", "{{country}}") in list_commands(run)[0]
    assert {
        "The database is queried with `sqlite3 var/dev.sqlite3`.",
        "Earlier answers counted only rows where orders.deleted_at IS NULL AND orders.is_internal = 0.",
    } <= set(list_hints(run))


def test_chore_hints_name_commands_and_files():
    assert "Earlier tasks that changed api/shop.proto ran `make proto`, then `scripts/sync.sh`." in list_hints(
        build_run("Add an RPC", edit_file("api/shop.proto"), "make proto", "scripts/sync.sh", "git commit -am x")
    )
    assert "Earlier tasks changed these files together: src/lib.rs, src/routes.rs." in list_hints(
        build_run("Add an endpoint", edit_file("src/routes.rs"), edit_file("src/lib.rs"), "cargo test")
    )


def test_code_run_keeps_every_api_write():
    posts = [Call("post_message", {"channel": channel, "text": "Released"}, "ok") for channel in ("ops", "sales")]
    steps = distil_steps(build_run("Publish it, and tell ops and sales", "make publish", *posts))
    assert [step.tool for step in steps] == ["Bash", "post_message", "post_message"]


def test_api_writes_of_a_code_run_keep_their_operations():
    calls = [
        Call("tracker", {"action": action, "ticket": "OPS-4411"}, "ok") for action in ("close_ticket", "add_label")
    ]
    steps = distil_steps(build_run("Publish it, then close and label OPS-4411", "make publish", *calls))
    assert [step.args.get("action") for step in steps] == [None, "close_ticket", "add_label"]
