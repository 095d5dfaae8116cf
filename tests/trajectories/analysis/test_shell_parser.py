import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory.distil import distil_run
from memory.distil.code.shell.shell_classifier import classify_script
from trajectories.analysis.shell_commands import UNPARSED_PROGRAM, iter_commands
from trajectories.analysis.shell_parser import parse_script, remove_quotes
from trajectories.run import Call, Run

SEEDED = settings(derandomize=True, max_examples=150, deadline=None)
ARGUMENTS = st.text("ab1é -'\"\\$;|&><#()*\n", max_size=8)
COMMANDS = st.tuples(
    st.sampled_from(["pytest", "rm", "git"]),
    st.lists(ARGUMENTS, max_size=3),
    st.sampled_from([None, "out.txt"]),
    st.sampled_from(["&&", "||", ";", "|", "\n"]),
)
FRAGMENTS = [*"'\"\\|&;<>(){}[]`$#\n \0é", "<<E", "\nE\n", "$(", "a=", "if ", "env ", "bash -c ", "pytest "]


def get_programs(script):
    return [command.program for command in iter_commands(script)]


@pytest.mark.parametrize(
    "script", ["env CI=1 pytest", "CI=1 pytest", "/usr/bin/env -i CI=1 pytest", "sudo timeout 60 nice -n 5 pytest"]
)
def test_verification_and_distilling_skip_the_same_wrappers(script):
    assert get_programs(script) == ["pytest"]
    assert [statement.purpose for statement in classify_script(script).commands] == ["check"]


def test_a_value_assigned_after_env_becomes_a_slot():
    steps = [Call("bash", {"command": command}, "3 passed") for command in ("git tag v1", "env API_KEY=zx81qw pytest")]
    distilled = distil_run(Run(format="native", task="Tag the release and check it.", steps=steps))
    assert distilled.procedures[0].steps[-1].args == {"command": "env API_KEY={{api_key}} pytest"}
    assert "zx81qw" in distilled.used_values


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("uv run python3.14 -m pytest", ["pytest"]),
        ("bash -lc 'cd app && pytest'", ["cd", "pytest"]),
        ("bash <<E\nrm a\nE", ["rm"]),
        ("if pytest; then echo ok; fi", ["pytest", "echo"]),
        ("for name in a b; do rm $name; done", ["rm"]),
        ("[[ a > b ]] && export X=1", ["[", "export"]),
        ("python - <<E 2>&1 | tail\nx\nE\npytest", ["python", "tail", "pytest"]),
        ("output=$(pytest)", ["pytest"]),
        ("ls | xargs rm", ["ls", "xargs"]),
        ("echo 'rm a' # rm b", ["echo"]),
        ("pytest \\\n  -q\n\\rm a", ["pytest", "rm"]),
        ("ls | sort | head\nrm a\necho b > c", ["ls", "sort", "head", "rm", "echo"]),
        ('rm a; echo "b', ["rm", "echo", UNPARSED_PROGRAM]),
    ],
)
def test_programs_are_listed_in_source_order(script, expected):
    assert get_programs(script) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("ls && echo a >> 'b c' 2>&1", [{}, {"b c": True}]),
        ("make 2> errors.log > /dev/null", [{"errors.log": False}]),
        ("> empty.txt", [{"empty.txt": False}]),
        ("cat <<E > a.py && pytest\nx\nE", [{"a.py": False}, {}]),
    ],
)
def test_a_redirection_belongs_to_its_own_command(script, expected):
    assert [command.output_files for command in iter_commands(script)] == expected


@pytest.mark.parametrize("line_count", [1, 50_000])
def test_a_heredoc_of_any_size_is_text(line_count):
    body = "\n" + "    rm -r (a|b)\n" * line_count
    reader, writer, check = iter_commands(f"cat <<'E' | tee a.py\n{body}E\npytest")
    assert (reader.heredoc, reader.next_operator, writer.line, check.line) == (body, "|", "tee a.py", "pytest")


@pytest.mark.parametrize("fragment", ["a|", ")", "a=(", "$(", '"$(', "${", "a <<E|", "a && ", "{ "])
def test_an_oversized_script_is_truncated_at_the_parse_budget(fragment):
    script = "rm a\n" + fragment * 100_000
    assert parse_script(script).truncated
    assert get_programs(script)[-1] == UNPARSED_PROGRAM


def test_deep_nesting_copies_each_word_once():
    script = "echo $(" * 1_000 + "pytest" + ")" * 1_000
    commands = list(iter_commands(script))
    assert commands[-1].line == "pytest"
    assert sum(len(command.line) for command in commands) < 2 * len(script)
    assert classify_script(script).commands == []


@SEEDED
@given(st.lists(COMMANDS, min_size=1, max_size=6))
def test_generated_commands_round_trip(generated):
    lines = [
        f"{shlex.join([program, *arguments])}{f' > {path}' if path else ''} {operator} "
        for program, arguments, path, operator in generated
    ]
    *parsed, last = iter_commands("".join(lines) + "true")
    assert last.words == ["true"]
    assert [
        (command.program, command.words[1:], next(iter(command.output_files), None), command.next_operator)
        for command in parsed
    ] == generated


@SEEDED
@given(st.lists(st.sampled_from(["a", "'b \\ \"'", '"c \\" \\\\ \\n \'"', "\\ ", "\\'", "''"]), min_size=1))
def test_remove_quotes_agrees_with_shlex(parts):
    word = "".join(parts)
    assert [remove_quotes(word)] == shlex.split(word)


@SEEDED
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20))
def test_trailing_garbage_never_hides_a_command_silently(fragments):
    script = "rm a\n" + "".join(fragments)
    programs = get_programs(script)
    assert programs[0] == "rm" or programs[-1] == UNPARSED_PROGRAM
    assert not any(statement.node.has_error for statement in classify_script(script).commands)
