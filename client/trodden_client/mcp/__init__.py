"""An MCP server that forwards each tool call to the HTTP API, with the caller's key."""
