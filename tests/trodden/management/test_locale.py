import json
import os
import subprocess
import sys

from tests.support.commands import MANAGE_PY


def test_a_command_prints_non_ascii_text_under_an_ascii_locale(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"messages": [{"role": "user", "content": "Grüße an Zoë, 你好"}]}))
    environment = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    output = subprocess.check_output([sys.executable, MANAGE_PY, "inspect", tmp_path / "run.json"], env=environment)
    assert json.loads(output)["task"] == "Grüße an Zoë, 你好"
