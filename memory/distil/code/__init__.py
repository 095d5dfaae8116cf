"""The compiler for runs that execute Python or shell commands."""
