import json
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory.distil.code.quoting import fill_template

SPECIAL_CHARACTER_VALUES = st.lists(
    st.sampled_from([*"'\"\\$`!;&|#{}()*%?/ é", "{{v}}", "$(echo no)", "--", "a", "7"]), min_size=1, max_size=8
).map(lambda pieces: "x" + "".join(pieces))
fast_settings = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def execute_sql(statement):
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute(statement).fetchone()[0]


def run_shell_command(command):
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=True).stdout


@fast_settings
@given(SPECIAL_CHARACTER_VALUES | st.just("two\nlines"))
def test_value_is_escaped_in_python(value):
    template = "[{{v}}, '<{{v}}>', \"it's {{v}}\", f'{1}{{v}}', '{\"k\": \"{{v}}\"}']  # it's {{v}}"
    *strings, document = eval(fill_template(template, {"v": value}, "python"))
    assert strings == [value, f"<{value}>", f"it's {value}", f"1{value}"]
    assert json.loads(document) == {"k": value}


@fast_settings
@given(SPECIAL_CHARACTER_VALUES)
def test_value_is_escaped_in_shell(value):
    template = """printf '%s\\n' {{v}} a/{{v}}.txt '<{{v}}>' "it's {{v}}" "$(printf %s {{v}})" '{"k": "{{v}}"}'"""
    *words, document = run_shell_command(fill_template(template, {"v": value}, "shell")).splitlines()
    assert words == [value, f"a/{value}.txt", f"<{value}>", f"it's {value}", value]
    assert json.loads(document) == {"k": value}


@fast_settings
@given(SPECIAL_CHARACTER_VALUES.filter(lambda value: "\\" not in value))
def test_value_is_escaped_in_plain_and_embedded_sql(value):
    template, values = "SELECT '{{v}}' || {{v}} FROM (SELECT 1)", {"v": value}
    assert execute_sql(fill_template(template, values, "text")) == value * 2
    assert execute_sql(eval(fill_template(repr(template), values, "python"))) == value * 2
    assert execute_sql(run_shell_command(fill_template(f'printf %s "{template}"', values, "shell"))) == value * 2


@fast_settings
@given(SPECIAL_CHARACTER_VALUES)
def test_value_is_escaped_as_one_url_component(value):
    url = urlsplit(fill_template("https://example.org/items/{{v}}?q={{v}}&n=1", {"v": value}, "text"))
    assert [unquote(part) for part in url.path.split("/")] == ["", "items", value]
    assert parse_qs(url.query) == {"q": [value], "n": ["1"]}


@pytest.mark.parametrize(
    ("template", "value", "language"),
    [
        ("rm {{v}}", "-rf", "shell"),
        ("rm '{{v}}'", "-rf", "shell"),
        ("echo {{v}}", "two\nlines", "shell"),
        ("printf '{{v}}\\n'", "100%d", "shell"),
        ("echo $(( {{v}} + 1 ))", "a[0]", "shell"),
        ("SELECT 1 FROM t WHERE a = '{{v}}'", "a\\", "text"),
        ('f"{row[{{v}}]}"', "a", "python"),
    ],
)
def test_value_that_cannot_be_escaped_keeps_its_placeholder(template, value, language):
    assert fill_template(template, {"v": value}, language) == template


def test_numbers_and_lists_are_formatted_and_unbound_slots_remain():
    values = {"n": 3, "names": ["a b", "c"]}
    assert fill_template("f({{n}}, {{names}}, {{open}})", values, "python") == "f(3, ['a b', 'c'], {{open}})"
    assert fill_template("head -{{n}} {{names}}", values, "shell") == "head -3 'a b' c"
