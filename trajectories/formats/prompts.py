"""Extracts the user's request from an agent framework's prompt template."""

# Each entry is (text that identifies the template, text before the request, text after the request).
_TEMPLATES = (
    ("</pr_description>", "<pr_description>", "</pr_description>"),  # SWE-agent, mini-swe-agent
    ("</issue_description>", "<issue_description>", "</issue_description>"),  # OpenHands
    ("Here's the issue text:", "ISSUE:\n", "\nINSTRUCTIONS:"),  # SWE-agent before 1.0
    ("You can execute bash commands", "Please solve this issue:", "\nYou can execute bash commands"),  # mini-swe-agent
    ("\nCurrent terminal state:", "\nTask Description:\n", "\nCurrent terminal state:"),  # Terminus
    ("This is the expected criteria", "Current Task:", "\nThis is the expected criteria"),  # CrewAI
)
_PREAMBLE = "Consider the following PR description:"


def strip_prompt_template(prompt: str) -> str:
    for signature, prefix, suffix in _TEMPLATES:
        if signature in prompt and (request := prompt.partition(prefix)[2].rpartition(suffix)[0].strip()):
            return request.removeprefix(_PREAMBLE).strip() or request
    return prompt
