"""`skillcell serve`: the approved packages as one MCP server. It needs the `mcp` extra."""
