"""The optional LLM note writer."""
