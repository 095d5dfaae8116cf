from django.apps import AppConfig

from memory.signals import memory_replaced


class CurationConfig(AppConfig):
    name = "curation"

    def ready(self) -> None:
        from curation.editing.record_transfer import transfer_record

        memory_replaced.connect(transfer_record)
