"""What the agent calls, and how results become MCP content."""
