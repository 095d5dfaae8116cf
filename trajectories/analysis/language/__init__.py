"""Rule-based parsing of requests into words, values, clauses and actions."""
