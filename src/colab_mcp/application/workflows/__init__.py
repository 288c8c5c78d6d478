"""What a tool does, step by step."""
