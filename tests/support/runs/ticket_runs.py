"""Minimal help desk runs, which fail when a ticket is closed without being read first."""

import json

from reuse.notes.playbook_rules import PlaybookRule
from testkit.playbook_demo import summarize_labelled_runs
from trajectories.formats import ReadLimits, read_objects

READ_FIRST_RULE = PlaybookRule(
    kind="before", family="close_ticket", other="get_ticket", text="Call get_ticket before close_ticket."
)


def build_envelope(number, steps, success, name="", **fields):
    """Each of `steps` is a tool name, a (tool, result) pair, or a one-element list that holds a user message."""
    ticket = f"T-{70000 + number}"
    messages = [{"role": "user", "content": f"Deal with ticket {ticket}."}]
    for index, step in enumerate(steps):
        if isinstance(step, list):
            messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": step[0]}]
            continue
        tool, result = (step, {}) if isinstance(step, str) else step
        call = {
            "id": f"c{index}",
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps({"id": ticket})},
        }
        content = json.dumps(result if "error" in result else {"id": ticket, **result})
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return {"id": f"{number}-{success}{name}", "messages": messages, "outcome": {"success": success}, **fields}


def build_run_pairs(
    successful_steps=("get_ticket", "close_ticket"), failed_steps=("close_ticket",), numbers=range(60), **fields
):
    """A successful and a failed run of each task."""
    return [
        envelope
        for number in numbers
        for envelope in (
            build_envelope(number, successful_steps, True, **fields),
            build_envelope(number, failed_steps, False, **fields),
        )
    ]


def build_harmless_runs(numbers=range(60), **fields):
    """Runs that succeed whether or not they read first."""
    runs_without_read = [build_envelope(number, ["close_ticket"], True, "-unread", **fields) for number in numbers]
    return runs_without_read + build_run_pairs(failed_steps=("get_ticket", "close_ticket"), numbers=numbers, **fields)


def parse_attempts(envelopes):
    return summarize_labelled_runs(read_objects(envelopes, ReadLimits()))
