"""The settings of an installation whose compiler changes every id."""

from trodden import settings
from trodden.settings import *  # noqa: F403

INSTALLED_APPS = [*settings.INSTALLED_APPS, "tests.support.changed_compiler.ChangedCompilerConfig"]
