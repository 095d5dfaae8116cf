"""A later compiler, which changes every memory id, step id, slot name, result path and assertion text."""

import msgspec
from django.apps import AppConfig
from msgspec.structs import replace


def change_procedure(procedure):
    from memory.procedure import IDENTIFY, PLACEHOLDER

    def rename_step(step_id):
        return step_id if step_id in ("", IDENTIFY) else f"n{step_id[::-1]}"

    def rename_slot(name):
        return name and f"{name}_value"

    def change_step(step):
        args = PLACEHOLDER.sub(
            lambda match: f"{{{{{rename_slot(match[1])}}}}}", msgspec.json.encode(step.args).decode()
        )
        dependencies = [rename_step(step_id) for step_id in step.dependencies]
        return replace(step, id=rename_step(step.id), args=msgspec.json.decode(args), dependencies=dependencies)

    def change_line(line):
        return replace(
            line,
            step=rename_step(line.step),
            guards=rename_step(line.guards),
            path=line.path and f"result.{line.path}",
            text=line.text and f"Observe that in runs like this one, {line.text.upper()}".replace("{STEP}", "{step}"),
            withheld=line.withheld and change_line(line.withheld),
        )

    return replace(
        procedure,
        steps=[change_step(step) for step in procedure.steps],
        slots=[
            replace(slot, name=rename_slot(slot.name), origin=replace(slot.origin, step=rename_step(slot.origin.step)))
            for slot in procedure.slots
        ],
        **{
            name: [change_line(line) for line in getattr(procedure, name)]
            for name in ("conditions", "verification", "pitfalls")
        },
    )


def install_changed_compiler(set_attribute, *, get_signature=None, change=change_procedure):
    """`get_signature` takes a changed procedure. By default, equal procedures stay equal under another signature."""
    from memory import compiler_version, services
    from memory.consolidation import id_resolution

    compute_signature, distil_run = id_resolution.compute_signature, services.distil_run

    def distil_changed_run(run):
        result = distil_run(run)
        return replace(result, procedures=[change(procedure) for procedure in result.procedures])

    set_attribute(compiler_version, "COMPILER_VERSION", compiler_version.COMPILER_VERSION + 1)
    set_attribute(services, "distil_run", distil_changed_run)
    set_attribute(id_resolution, "compute_signature", get_signature or (lambda item: f"new {compute_signature(item)}"))


class ChangedCompilerConfig(AppConfig):
    """Installs the compiler in a subprocess. The imports above are local because this loads before the models."""

    name = "tests.support"

    def ready(self):
        install_changed_compiler(setattr)
