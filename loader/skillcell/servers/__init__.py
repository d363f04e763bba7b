"""Third-party MCP servers: each runs in a jailed cell, behind a sealed relay."""
