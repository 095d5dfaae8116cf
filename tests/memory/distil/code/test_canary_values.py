"""Inserts canary values throughout code and checks that none reaches a procedure, before the leak detector runs."""

import random
import re
from collections import defaultdict

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory.distil import distil_run
from trajectories.run import Call, Run

PYTHON_SNIPPETS = [
    "# about @\nV_@ = shop.find_items(name='@')\nshop.remove_items(items=V_@)",
    "def get_@(arg_@, flag_@='@'):\n    '''@'''\n    return shop.get_item(arg_@)\nshop.send_item(get_@(arg_@='@'))",
    "for row_@ in shop.list_items():\n    if row_@['@'] == '@' or row_@.attr_@:\n"
    "        shop.delete_item(row_@.get('@'))",
    "shop.post_note(text=f'@ {len(\"@\"):>3} and @', tags=['@', '@'], extra={'@': '@', 'name': b'@'})",
    "import requests\nrequests.put('https://@:@@@.example/@/items/@?@=@&name=@#@', "
    "headers={'Authorization': 'Bearer @'})",
    "base = 'https://@.example'\nhttp.delete(f'{base}/items/@?name=@')",
    "db.execute(\"UPDATE t_@ SET c_@ = '@' WHERE name LIKE '%@%' /* @ */\")",
    'n = 3\ndb.execute(f"DELETE FROM items WHERE a = {n} AND name = \'@\' AND \\"@\\" = 1 -- @")',
    "with open('/home/@/@/@.txt', 'w') as f_@:\n    f_@.write('@')",
    'import json as j_@\nshop.send_item(j_@.loads(\'{"name": "@", "@": 1}\'))',
    "class K_@:\n    x_@: 'T_@' = '@'\nshop.send_item(K_@.x_@, dict(k_@='@'), lambda a_@: a_@)",
    "try:\n    shop.send_item((w_@ := '@'))\nexcept E_@ as e_@:\n    print('@', e_@)",
    "match shop.get_item():\n    case {'name': m_@, **r_@}:\n        shop.send_item(m_@)\n    case '@':\n        pass",
    "from datetime import date as d_@\nassert True, '@'\nshop.send_item(d_@.today().strftime('%Y @'))",
]
SHELL_SNIPPETS = [
    "cd /home/@/@ && cp @/@.txt ~/@/ # @",
    'V_@=@; export E_@=\'@ @\'; mv "$V_@/@" "${V_@:-@}"',
    'git checkout -b @/@ && git commit -m "@ $(cat @) `echo @`" --author=@ --@',
    "curl -X POST -H 'X-@: @' -u @:@ 'https://@.example/@?@=@' -d '{\"name\": \"@\"}'",
    "sqlite3 @.db \"INSERT INTO t_@ (c_@) SELECT x AS a_@ FROM items i_@ WHERE name = '@'\"",
    'for f_@ in @/*.@; do gzip "$f_@" > @.log 2>&1; done',
    "cat > @/@.py <<'E_@'\n@ = 1\nE_@\ngit commit -am @",
    "sed -i 's/@/@/' @.cfg && ./@.sh @ && make deploy @=@",
    "docker run -e K_@=@ -v /@:/@ @/@:@ @",
    "fn_@() { rm @; }; if [ -f @ ]; then rm -r @; fi; case @ in @) rm $'@';; esac",
    "T_@=@ pytest @/test_@.py::test_@ -k @ && npm run @ && python -m @.@ @ && mysql -p@ -e 'DROP TABLE @'",
]
CASE_STYLES = [str.lower, str.title, str.upper]


def build_canary_run(snippets, seed, in_task):
    rng, canaries = random.Random(seed), []

    def generate_canary():
        canaries.append("".join(rng.choice(letters) for letters in ["bdgkvz", "aeiou"] * 3 + ["qx"]))
        return rng.choice(CASE_STYLES)(canaries[-1])

    def insert_canaries(text):
        """Replace each @ with a new canary. A variable such as `row_@` gets the same canary at every occurrence."""
        names = defaultdict(generate_canary)
        text = re.sub(r"(\w+_)@", lambda match: match[1] + names[match[1]], text.replace("@@@", "@\0@"))
        return re.sub("@", lambda _: generate_canary(), text)

    steps = []
    for snippet in snippets:
        tool, parameter = ("python", "code") if snippet in PYTHON_SNIPPETS else ("bash", "command")
        code = insert_canaries(snippet).replace("\0", "@")
        failure = insert_canaries("ValueError: cannot use @ in /home/@")
        steps += [
            Call(tool, {parameter: code}, failure, error=True),
            Call(tool, {parameter: code}, insert_canaries("{'@': '@'}")),
        ]
    task = "Change " + " and ".join(rng.sample(canaries, 3) if in_task else ["things"])
    return Run(format="test", task=task, steps=steps), canaries


def serialize_visible_fields(procedure):
    steps = [(step.args, step.calls, step.remark) for step in procedure.steps]
    slots = [(slot.name, slot.description, slot.origin, slot.options) for slot in procedure.slots]
    assertions = procedure.pitfalls + procedure.verification
    return msgspec.json.encode([procedure.title, steps, slots, assertions, procedure.vocabulary]).decode().lower()


def assert_no_canary_leaks(run, canaries):
    procedures = distil_run(run).procedures
    assert procedures
    text = " ".join(map(serialize_visible_fields, procedures))
    assert not [text[max(0, text.find(canary) - 30) :][:70] for canary in canaries if canary in text]


@pytest.mark.parametrize("snippet", PYTHON_SNIPPETS + SHELL_SNIPPETS)
@pytest.mark.parametrize("seed", range(3))
def test_procedure_of_single_snippet_contains_no_canary(snippet, seed):
    assert_no_canary_leaks(*build_canary_run([snippet], seed, in_task=seed > 0))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PYTHON_SNIPPETS + SHELL_SNIPPETS), min_size=2, max_size=8),
    st.integers(0, 10**6),
    st.booleans(),
)
def test_procedure_of_mixed_run_contains_no_canary(snippets, seed, in_task):
    assert_no_canary_leaks(*build_canary_run(snippets, seed, in_task))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(PYTHON_SNIPPETS + SHELL_SNIPPETS),
    st.integers(0, 120),
    st.integers(0, 6),
    st.text("'\"\\\n{}()[]$`<#é\0 ", max_size=3),
)
def test_malformed_code_does_not_raise_or_leak_comments(snippet, start, length, noise):
    tool, parameter = ("python", "code") if snippet in PYTHON_SNIPPETS else ("bash", "command")
    code = f"# kuzoviq\n{snippet[:start]}{noise}{snippet[start + length :]}".replace("@", "x")
    run = Run(format="test", task="Change things", steps=[Call(tool, {parameter: code}, "")])
    assert "kuzoviq" not in " ".join(map(serialize_visible_fields, distil_run(run).procedures))


def test_note_contains_no_canary(recall_note):
    for seed, snippets in enumerate([PYTHON_SNIPPETS[:4], PYTHON_SNIPPETS[4:9], SHELL_SNIPPETS[:5]]):
        run, canaries = build_canary_run(snippets, seed, in_task=False)
        text = msgspec.json.encode(recall_note(run.task, run)).decode().lower()
        assert not [canary for canary in canaries if canary in text]
