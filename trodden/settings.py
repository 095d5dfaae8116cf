"""Every setting comes from the environment; docs/configuration.md lists them."""

import os
from pathlib import Path
from typing import Any

import dj_database_url
import django_stubs_ext
import platformdirs
from django.core.exceptions import ImproperlyConfigured
from django.utils.csp import CSP
from psycopg.conninfo import make_conninfo

from trodden import environment as env
from trodden.server import postgres

django_stubs_ext.monkeypatch()
# Set before NumPy loads. The matrices are small, and idle BLAS threads spin, tripling a recall's CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

HOME = env.get_path("TRODDEN_HOME", platformdirs.user_data_path("trodden"))
SECRET_KEY = env.get_secret("TRODDEN_SECRET_KEY", HOME / "secret-key")
# Separate from SECRET_KEY, which may be rotated: changing this key invalidates the stored digests.
DIGEST_KEY = env.get_secret("TRODDEN_DIGEST_KEY", HOME / "digest-key").encode()

_default_embedding_model = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDING_MODEL = env.get_str("TRODDEN_EMBEDDING_MODEL", _default_embedding_model)
# The default reranker supports only English, so it is disabled for another, possibly multilingual, model.
_reranker_model = env.get_str(
    "TRODDEN_SECOND_MODEL",
    "sentence-transformers/all-mpnet-base-v2" if _default_embedding_model == EMBEDDING_MODEL else "none",
)
SECOND_MODEL = "" if _reranker_model.lower() == "none" else _reranker_model
MODEL_DIR = env.get_path("TRODDEN_MODEL_DIR", HOME / "models")

# No LLM request is sent unless these are set.
LLM_URL = env.get_url("TRODDEN_LLM_URL", ("http", "https"))
LLM_MODEL = env.get_str("TRODDEN_LLM_MODEL", "")
LLM_KEY = env.get_str("TRODDEN_LLM_KEY", "")
LLM_TIMEOUT = env.get_int("TRODDEN_LLM_TIMEOUT", 20)

# Limits
MAX_RUN_BYTES = env.get_int("TRODDEN_MAX_RUN_BYTES", 64 * 1024 * 1024)
MAX_RUN_STEPS = env.get_int("TRODDEN_MAX_RUN_STEPS", 10_000)
RUN_CPU_SECONDS = env.get_int("TRODDEN_RUN_CPU_SECONDS", 20)
MAX_NESTING = env.get_int("TRODDEN_MAX_NESTING", 100)
MAX_TASK_CHARS = env.get_int("TRODDEN_MAX_TASK_CHARS", 32_000)
MAX_OBSERVATION_BYTES = env.get_int("TRODDEN_MAX_OBSERVATION_BYTES", 1024 * 1024)
UPLOAD_TIMEOUT = env.get_int("TRODDEN_UPLOAD_TIMEOUT", 10)
# Disabled by default: a limit low enough to be useful would throttle legitimate clients on a fast machine.
RATE_LIMIT = env.get_int("TRODDEN_RATE_LIMIT", 0, minimum=0)
MAX_BACKLOG = env.get_int("TRODDEN_MAX_BACKLOG", 200_000)
RECALL_LOG_DAYS = env.get_int("TRODDEN_RECALL_LOG_DAYS", 30)
RECALL_LOG_ROWS = env.get_int("TRODDEN_RECALL_LOG_ROWS", 1_000_000)

METRICS_TOKEN = env.get_str("TRODDEN_METRICS_TOKEN")
# `up` sets this for its web processes. The name is the one that prometheus_client reads.
COUNTERS_DIR = env.get_str("PROMETHEUS_MULTIPROC_DIR")

# Processes of `up`. Each web worker holds its own copy of the embedding model.
WEB_WORKERS = env.get_int("TRODDEN_WEB_WORKERS", min(os.cpu_count() or 1, 4))
WEB_THREADS = env.get_int("TRODDEN_WEB_THREADS", 4)
QUEUE_WORKERS = env.get_int("TRODDEN_QUEUE_WORKERS", 1)
SLOW_WORKER_THREADS = 12

# Database
DATABASE_URL = env.get_url("DATABASE_URL", ("postgres", "postgresql"))
try:
    _database: dict[str, Any] = dict(
        dj_database_url.parse(DATABASE_URL) if DATABASE_URL else postgres.get_connection_settings(HOME)
    )
except ValueError:
    raise ImproperlyConfigured("DATABASE_URL is malformed. Percent-encode special characters in it.") from None
# Without these, a query to an unreachable host blocks for 15 minutes or more.
_liveness = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
_options = {"connect_timeout": 5, **_liveness, **_database.get("OPTIONS", {})}
# By default the pool backs off for minutes during an outage, which delays recovery.
_pool = {"min_size": 1, "max_size": max(WEB_THREADS, SLOW_WORKER_THREADS) + 2, "timeout": 5, "reconnect_timeout": 3}
DATABASES = {
    "default": {
        **_database,
        "ENGINE": "banks.backend",
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": {**_options, "pool": _pool},
    }
}
# For connections made outside Django. Keyword form, because pgmq ignores a socket directory in a URL.
DATABASE_CONNINFO = make_conninfo(
    dbname=_database["NAME"],
    **{part.lower(): _database[part] for part in ("USER", "PASSWORD", "HOST", "PORT") if _database.get(part)},
    **_options,
)
POSTGRES_PROGRAMS = env.get_str("TRODDEN_POSTGRES_PROGRAMS")
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Queue
BROKER_URL = env.get_url("BROKER_URL", ("redis", "rediss", "amqp", "amqps"))
# pgmq connects by `conn_string`; its URL's host is only a label.
CELERY_BROKER_URL = BROKER_URL or "pgmq://database"
# A task whose worker was killed is delivered again after this many seconds.
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any] = {"visibility_timeout": 30}
if not BROKER_URL:
    CELERY_BROKER_TRANSPORT = "trodden.server.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS |= {
        "conn_string": DATABASE_CONNINFO,
        "poll_interval_ms": 50,
        "polling_interval": 0.05,
        "wait_time_seconds": 1,
        "pool_size": 4,
        "pool_timeout": 5,
    }
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_ACKS_LATE = True
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_DEFAULT_QUEUE = "trodden"
SLOW_QUEUE = "trodden_slow"
# A worker that is started without --queues consumes both.
CELERY_TASK_QUEUES = {name: {"exchange": name, "routing_key": name} for name in (CELERY_TASK_DEFAULT_QUEUE, SLOW_QUEUE)}
# Unlimited: a task whose acknowledgement fails in an outage keeps its prefetch slot, which would block the worker.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False

# Site
DEBUG = env.get_bool("TRODDEN_DEBUG")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *env.get_list("TRODDEN_ALLOWED_HOSTS")]
ROOT_URLCONF = "trodden.urls"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "trodden",
    "curation",
    "reuse",
    "memory",
    "trajectories",
    "banks",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "trodden.monitoring.record_request_metrics",
    "trodden.api.middleware.dispatch_api_requests",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]

# A wheel contains templates/ and static/ inside the package, where Django's app directory loaders find them.
_checkout = Path(__file__).resolve().parent.parent
_in_checkout = (_checkout / "manage.py").exists()
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_checkout / "templates"] if _in_checkout else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.template.context_processors.csp",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_checkout / "static"] if _in_checkout else []
WHITENOISE_USE_FINDERS = True

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
# Browsers share cookies between ports, so the default names would clash with other local Django sites.
SESSION_COOKIE_NAME = "trodden_session"
CSRF_COOKIE_NAME = "trodden_csrf"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    # The admin has one inline <style>. The header carries a nonce only if the template used it.
    "style-src": [CSP.SELF, CSP.NONCE],
    "img-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
    "form-action": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}
if env.get_bool("TRODDEN_HTTPS_PROXY"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    # Below the one year that browser preload lists require, so that the setting stays reversible.
    SECURE_HSTS_SECONDS = 30 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

REST_FRAMEWORK: dict[str, Any] = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Trodden",
    "DESCRIPTION": "Verified trajectory memory for agents.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    # By default the page would send the schema's URL to an online validator.
    "SWAGGER_UI_SETTINGS": {"validatorUrl": None, "deepLinking": True},
    "POSTPROCESSING_HOOKS": ["trodden.api.schema.add_components"],
}

LOG_FORMAT = env.get_choice("TRODDEN_LOG_FORMAT", "text", ("text", "json"))
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"text": {"()": "trodden.logs.TextFormatter"}, "json": {"()": "trodden.logs.JsonFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT}},
    "root": {
        "handlers": ["stderr"],
        "level": env.get_choice("TRODDEN_LOG_LEVEL", "warning", ("debug", "info", "warning", "error")).upper(),
    },
    "loggers": {
        "django": {"handlers": []},
        # 4xx responses are not logged.
        "django.request": {"level": "ERROR"},
        # Below this level they log queries, template values and webhook URLs.
        **{name: {"level": "WARNING"} for name in ("django.db", "django.template", "httpx", "httpcore", "psycopg")},
        # Its warnings quote the SQL that it could not parse.
        "sqlglot": {"level": "CRITICAL"},
    },
}
