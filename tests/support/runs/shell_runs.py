"""A scripted agent that executes commands and edits files in temporary directories."""

import os
import sqlite3
import subprocess
import sys
from pathlib import Path

from trajectories.run import Call, Message, Outcome, Run

_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    **{f"GIT_{role}_{field}": "sample" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")},
}


class RecordingShell:
    def __init__(self, home, task, files):
        self.directory, self.task, self.steps = home / "shop", task, [Message("user", task)]
        self.directory.mkdir(parents=True)
        for name, text in files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)

    def __call__(self, command):
        result = subprocess.run(
            ["bash", "-c", command], cwd=self.directory, env=_ENVIRONMENT, capture_output=True, text=True
        )
        self.steps.append(
            Call("bash", {"command": command}, result.stdout + result.stderr, error=bool(result.returncode))
        )
        return result.stdout

    def edit_file(self, name, old, new):
        path = self.directory / name
        path.write_text(path.read_text().replace(old, new))
        self.steps.append(Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new}, "Updated."))

    def build_run(self):
        name = self.directory.parent.name
        return Run(format="test", id=name, task=self.task, steps=self.steps, scope="shop", outcome=Outcome(True))


def record_bug_fix_run(home, module, function):
    source, test = f"src/shop/{module}.py", f"tests/unit/test_{module}.py"
    files = {
        source: f"def {function}(a, b):\n    return a - b\n",
        test: f"from shop.{module} import {function}\n\ndef test_it():\n    assert {function}(1, 2) == 3\n",
    }
    shell = RecordingShell(home, f"Fix {function}, which gives the wrong sum.", files)
    shell(f"ls -R && grep -rn {function} src")
    shell.edit_file(source, "a - b", "a + b")
    shell(f"python -m pytest -q {test}")
    shell(f"PYTHONPATH=src python -m pytest -q {test}")
    return shell.build_run()


def record_release_run(home, version):
    files = {"pyproject.toml": '[project]\nversion = "0.0.1"\n'}
    shell = RecordingShell(home, f"Release version {version} of the package.", files)
    shell("git init -q && git add -A && git commit -qm start")
    del shell.steps[1:]
    shell("cat pyproject.toml; git log --oneline")
    shell.edit_file("pyproject.toml", 'version = "0.0.1"', f'version = "{version}"')
    shell(f'git commit -qam "Release {version}" && git tag -a v{version} -m "Release {version}"  # done with {version}')
    return shell.build_run()


def record_archive_run(home, directory):
    shell = RecordingShell(home, f"Archive the folder {directory} and then delete it.", {f"{directory}/a.txt": "a"})
    shell("ls -la")
    shell(f'OUT=backups; mkdir -p "$OUT" && tar -czf "$OUT/old.tar.gz" {directory}')
    shell(f"rm -r {directory}")
    return shell.build_run()


def record_sql_query_run(home, city):
    shell = RecordingShell(home, f"What is the total of the orders of customers in {city}?", {})
    with sqlite3.connect(shell.directory / "sales.db") as database:
        database.executescript(
            "create table customers(id, city); create table orders(buyer_id, total);"
            f"insert into customers values (1, '{city}'); insert into orders values (1, 42)"
        )
    database.close()
    query = (
        f"SELECT SUM(o.total) AS {city.lower()}_total FROM orders o JOIN customers c ON c.id = o.buyer_id "
        f"WHERE c.city = '{city}' -- only {city}"
    )
    shell("ls")
    shell(
        f"python - <<'EOF'\nimport sqlite3\ndb = sqlite3.connect('sales.db')\n"
        f"print(db.execute({query!r}).fetchall())\nEOF"
    )
    return shell.build_run()
