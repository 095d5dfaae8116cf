"""Playbook optimization: score a playbook, propose small edits, and keep those that improve held-out tasks.

`services`, `versions`, `enforcement` and `export` use the database, and `llm_proposer` calls the LLM. The other
modules need neither.
"""
