"""A proxy that puts any MCP server's tool calls behind askonce."""
