"""Example agents that use Trodden on the demo tool-lending library. See docs/client.md."""
