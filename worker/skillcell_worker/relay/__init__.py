"""The sealed cell between the host and an MCP server. Only this reads what a server writes."""
