import gc
import os
from functools import partial

from django.core.wsgi import get_wsgi_application
from django.urls import resolve

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")

_django_handler = get_wsgi_application()

# These modules import models, so they must follow Django's setup.
from memory.embeddings.model_loader import get_encoder  # noqa: E402
from trajectories.analysis.language.words import is_dictionary_word  # noqa: E402
from trajectories.factories import create_redactor  # noqa: E402
from trajectories.work_queue import work_due  # noqa: E402
from trodden.server.body_drain import handle_request  # noqa: E402
from trodden.worker_wakeup import request_wakeup  # noqa: E402

application = partial(handle_request, _django_handler)
work_due.connect(request_wakeup)

# Preload the views, the model, the redaction rules and the dictionary, so that no request waits for them.
resolve("/healthz")
get_encoder()
create_redactor().redact_text("")
is_dictionary_word("word")
# These objects are never freed, and a garbage collection that traversed them would stall a request.
gc.freeze()
