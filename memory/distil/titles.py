"""Builds a procedure's title from tool names and fixed labels only, so that it contains no run's values."""

import re

from memory.procedure import Action, Procedure
from trajectories.analysis.language.words import split_identifier

_ROUTE_PARAMETER = re.compile(r"\{\w+\}")
_NUMBER_OR_VERSION = re.compile(r"v?\d+")


def build_title(procedure: Procedure) -> str:
    main_steps = procedure.effects or [step for step in procedure.steps if step.role != "answer"]
    if any(step.control for step in procedure.steps):
        labelled_steps = [
            step for step in procedure.steps if step.control and step.control.fixed and step.control.label
        ]
        navigation_names = [
            _get_step_name(step)
            for step in labelled_steps
            if step.control and step.control.role in ("link", "menuitem", "tab")
        ][:2]
        names = [
            *navigation_names,
            *[_get_step_name(step) for step in labelled_steps if step in procedure.effects][-1:],
        ]
        return " › ".join(dict.fromkeys(names)) or "Find it on the page"
    names = list(dict.fromkeys(_get_step_name(step) for step in main_steps))
    return ", ".join(names[:3] if procedure.effects else names[-2:]).capitalize()


def _get_step_name(step: Action) -> str:
    if step.control:
        return step.name
    words = split_identifier(_ROUTE_PARAMETER.sub("", step.name).rpartition("__")[2])
    return " ".join([word for word in words if not _NUMBER_OR_VERSION.fullmatch(word)] or words)
