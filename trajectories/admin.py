from django.contrib import admin
from django.http import HttpRequest

from banks.admin import SuperuserAdmin
from trajectories.models import Webhook


@admin.register(Webhook)
class WebhookAdmin(SuperuserAdmin[Webhook]):
    list_display = ("bank", "url")

    def get_readonly_fields(self, request: HttpRequest, obj: Webhook | None = None) -> tuple[str, ...]:
        # An unsaved webhook has no stored secret to display.
        return ("secret",) if obj else ()
