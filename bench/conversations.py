"""Builds a recall suite for each help desk in conversations.txt: `python -m bench.conversations DIRECTORY`."""

import argparse
import random
import re
from collections.abc import Iterator
from pathlib import Path

from bench import suites
from bench.suites import Json

_TOOL = re.compile(r"(\w+)\((.*)\)")
_INTRODUCTION = re.compile(r"^[^.]*\{user\}(?: here)?(?:[.,]| and) ")
_SETS = {"+": "one", "&": "compound", "|": "branching", "?": "unknown"}
_FIXED_ARGUMENTS = {"day": "2031-01-15", "check_in": "2031-01-15", "amount": 40}


class HelpDesk:
    def __init__(self, block: str) -> None:
        header, *self.lines = block.split("\n")
        _, self.record, self.prefix = header.split()
        self.tools = {match[1]: match[2].split(", ") for line in self.lines if (match := _TOOL.fullmatch(line))}
        self.random = random.Random(self.record)

    def generate_ids(self) -> dict[str, str]:
        user, first, second, card = (self.random.randrange(10**5, 10**6) for _ in range(4))
        records = {"id": f"{self.prefix}{first}", "other": f"{self.prefix}{second}"}
        return records | {"user": f"u_{user}", "card": f"visa_{card}7"}

    def write_suite(self, output_directory: Path) -> None:
        runs: list[tuple[Json, list[str]]] = []
        cases: list[Json] = []
        tools: list[str] = []
        for line in self.lines:
            marker, _, text = line.partition(" ")
            if match := _TOOL.fullmatch(line):
                tools = [match[1]]
                continue
            case_tools = [] if marker in "-?" else tools
            if marker in "*&|":
                tool_names, _, text = text.partition(": ")
                case_tools = tool_names.split()
            if marker in "=*-":
                runs.append(self.build_run(f"{self.record}-{len(runs)}", case_tools, text.split(" >> ")))
            else:
                cases += self.build_cases(marker, case_tools, text)
        suites.write_suite(output_directory / self.record, runs, cases)

    def build_cases(self, marker: str, tools: list[str], text: str) -> Iterator[Json]:
        """Yields two cases for `text`: one without ids and one with them."""
        generic_references = {"id": f"the {self.record}", "other": f"another {self.record}", "card": "the usual card"}
        task_without_ids = re.sub(rf"(?:{self.record} )?(?={{id}})", "", _INTRODUCTION.sub("", text)).format(
            **generic_references
        )
        expected = {"none": True} if marker == "?" else {"writes": sorted(tools), "among": list(self.tools)}
        for task, suffix in {task_without_ids: ", no ids", text.format(**self.generate_ids()): ""}.items():
            yield {"set": _SETS[marker] + suffix, "task": task, **expected}

    def build_run(self, name: str, tools: list[str], turns: list[str]) -> tuple[Json, list[str]]:
        """The user is identified, the record is read, and each write in `tools` is confirmed and executed."""
        ids, key = self.generate_ids(), f"{self.record}_id"
        messages = [{"role": "user", "content": turns[0]}]
        messages += _build_exchange("What is your id?", f"It is {ids['user']}.")
        messages += suites.build_call_messages(
            "get_customer", {"customer_id": ids["user"]}, {key: ids["id"], "card": ids["card"]}
        )
        if not tools or any(key in self.tools[tool] for tool in tools):
            messages += suites.build_call_messages(f"get_{self.record}", {key: ids["id"]}, {"status": "active"})
        later_turns = turns[1:]
        for tool in tools:
            if later_turns and tool == tools[-1]:
                messages += _build_exchange("What can I do for you?", later_turns[0])
            messages += _build_exchange("Shall I go ahead?", "Yes.")
            known_arguments = _FIXED_ARGUMENTS | {key: ids["id"], "payment_id": ids["card"]}
            args = {
                param: known_arguments.get(param, ids["user"] if param.endswith("_id") else f"Sample {param}")
                for param in self.tools[tool]
            }
            messages += suites.build_call_messages(tool, args, {"status": "done"})
        return suites.build_envelope(name, messages), list(ids.values())


def _build_exchange(question: str, answer: str) -> list[Json]:
    return [{"role": "assistant", "content": question}, {"role": "user", "content": answer}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    for desk in Path(__file__).with_suffix(".txt").read_text().strip().split("\n\n")[1:]:
        HelpDesk(desk).write_suite(output_directory)


if __name__ == "__main__":
    main()
