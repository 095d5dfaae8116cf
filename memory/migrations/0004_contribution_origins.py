"""Records the origin of each contribution that a merge or split has moved, with the id formula of release 0.1.0."""

import hashlib
import uuid
from typing import Any

import msgspec
from django.db import migrations


def compute_signature(procedure: dict[str, Any]) -> str:
    steps = [{"role": "read", "args": {}} | step for step in procedure["steps"]]
    parts: list[Any]
    if procedure.get("dialogue"):
        parts = [
            [
                (step["tool"], sorted(step["args"]), step.get("by_user", False))
                for step in steps
                if step["role"] == "effect"
            ],
            sorted({step["tool"] or "" for step in steps if step["role"] == "read"}),
        ]
    else:
        parts = [
            [
                (
                    step["id"],
                    step["role"],
                    step["args"],
                    bool(step.get("loop")),
                    bool(step.get("asked")),
                    get_control_key(step),
                )
                for step in steps
            ],
            [
                (slot["name"], slot["origin"]["kind"], slot["origin"].get("step", ""))
                for slot in procedure.get("slots", [])
            ],
        ]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def get_control_key(step: dict[str, Any]) -> str:
    return f"{control['role']} {control.get('picked_by', '')}" if (control := step.get("control")) else ""


def record_origins(apps: Any, schema_editor: Any) -> None:
    moves, contributions = apps.get_model("banks", "Move").objects, apps.get_model("memory", "Contribution").objects
    source_ids = set(moves.values_list("source", flat=True))
    rows = contributions.filter(memory__in=moves.values("target")).values_list(
        "pk", "packed", "memory", "memory__bank", "memory__scope", "memory__private_to"
    )
    for pk, packed, memory_id, *access_scope in rows.iterator(100):
        procedure_id = uuid.uuid5(uuid.NAMESPACE_OID, compute_signature(msgspec.msgpack.decode(packed)["procedure"]))
        origin_id = uuid.UUID(int=procedure_id.int ^ uuid.uuid5(uuid.NAMESPACE_OID, repr(tuple(access_scope))).int)
        if origin_id != memory_id and origin_id in source_ids:
            contributions.filter(pk=pk).update(origin=origin_id)


class Migration(migrations.Migration):
    dependencies = [("memory", "0003_curation_succession")]

    operations = [migrations.RunPython(record_origins, migrations.RunPython.noop)]
