"""Shared settings of the examples, and a scenario in the demo library that the `demo` bank was built from."""

import os

from trodden.demo.scenarios import create_scenario

MODEL = os.environ.get("OPENAI_MODEL", "gpt-5-mini")
INSTRUCTIONS = "You work the desk of a tool-lending library. Do what is asked with your tools, then say what you did."
MAX_TURNS = 12

scenario = create_scenario("return", seed=101)
