"""The data-flow compiler, which derives procedures from one run. It does not depend on Django."""

from msgspec import Struct

from memory.distil import value_collection
from memory.distil.api.api_procedures import compile_api_procedures
from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.browser.browser_actions import uses_browser
from memory.distil.browser.browser_procedures import compile_browser_procedures
from memory.distil.code.compiler import CodeRunCompiler
from memory.distil.code.hint_extraction import HintCandidate
from memory.distil.limits import ProcedureLimitError, enforce_step_limit
from memory.distil.origins import ValueTracer
from memory.distil.request_templates import build_request_template
from memory.distil.titles import build_title
from memory.procedure import Procedure
from trajectories.run import Run


class DistillationResult(Struct):
    procedures: list[Procedure]
    # Normalized values from the user's text and the agent's arguments.
    used_values: set[str]
    result_identifiers: set[str]
    correlation_keys: list[str]
    hint_candidates: list[HintCandidate] = []
    # Why the run gives no procedure, if it exceeds a limit.
    refusal: str = ""


def distil_run(run: Run) -> DistillationResult:
    """Compile `run` into procedures and hint candidates. Their evidence refers to `run.id`."""
    tracer = ValueTracer(run)
    result = DistillationResult([], set(), value_collection.collect_result_identifiers(tracer), [])
    try:
        _compile_run(run, tracer, result)
    except ProcedureLimitError as error:
        result.refusal = str(error)
    result.correlation_keys = value_collection.compute_correlation_keys(run, result.used_values)
    return result


def _compile_run(run: Run, tracer: ValueTracer, result: DistillationResult) -> None:
    """Fill in `result`. The procedures come last, so that a run that is refused one keeps its hint candidates."""
    code_compiler = CodeRunCompiler(run)
    result.hint_candidates = code_compiler.extract_hint_candidates()
    is_browser_run = uses_browser(run)
    if code_compiler.is_code_run and not is_browser_run:
        result.used_values, compiled = code_compiler.used_values, code_compiler.compile_procedures()
    elif is_browser_run:
        result.used_values = value_collection.collect_used_values(run, tracer)
        compiled = compile_browser_procedures(run, tracer, result.used_values)
    else:
        unwrapped = UnwrappedRun(run)
        tracer = tracer if unwrapped.run == run else ValueTracer(unwrapped.run)
        result.used_values = value_collection.collect_used_values(unwrapped.run, tracer)
        compiled = compile_api_procedures(unwrapped, tracer, result.used_values)
    code_compiler.require_complete_code()
    procedures = list(compiled)
    for procedure in procedures:
        enforce_step_limit(len(procedure.steps))
        procedure.title = procedure.title or build_title(procedure)
        procedure.use_for = build_request_template(procedure, tracer.provenance)
    result.procedures = procedures
