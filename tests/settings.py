"""The production settings with a temporary TRODDEN_HOME. Subprocesses inherit it, and so share the database."""

import atexit
import os
import shutil
import tempfile

import platformdirs

# Models are exported once per machine, not once per test run.
_model_directory = os.environ.get("TRODDEN_MODEL_DIR") or str(platformdirs.user_cache_path("trodden") / "test-models")
for _name in [name for name in os.environ if name.startswith("TRODDEN_") or name in ("DATABASE_URL", "BROKER_URL")]:
    del os.environ[_name]
os.environ["TRODDEN_MODEL_DIR"] = _model_directory
os.environ["TRODDEN_HOME"] = tempfile.mkdtemp(prefix="trodden tests ")
atexit.register(shutil.rmtree, os.environ["TRODDEN_HOME"], ignore_errors=True)

from trodden.settings import *  # noqa: E402, F403

os.environ["DJANGO_SETTINGS_MODULE"] = "trodden.settings"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
