"""From cells, outputs and runs to what the agent reads."""
