from typing import Any

from django.conf import settings
from django.contrib import admin
from django.urls import include, path
from django.utils.csp import CSP
from django.views.decorators.csp import csp_override
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from trodden import health, monitoring
from trodden.api.otlp import TracesView

admin.site.site_header = admin.site.site_title = "Trodden"

handler500 = health.handle_server_error

# Swagger UI has inline styles and `data:` icons. Its split view needs no inline script.
SWAGGER_CSP: dict[str, Any] = {
    **settings.SECURE_CSP,
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],
    "img-src": [CSP.SELF, "data:"],
}

urlpatterns = [
    path("healthz", health.check_readiness),
    path("api/v1/", include("trodden.api.urls")),
    path("readyz", health.check_readiness),
    path("livez", health.check_liveness),
    path("metrics", monitoring.export_metrics),
    # The default path of OpenTelemetry's exporters.
    path("v1/traces", TracesView.as_view()),
    path("api/schema", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs", csp_override(SWAGGER_CSP)(SpectacularSwaggerSplitView.as_view()), name="api-docs"),
    path("admin/", admin.site.urls),
    path("", include("trodden.pages.urls")),
]
