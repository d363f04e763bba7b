"""Adding a third party's MCP server to quarantine."""
