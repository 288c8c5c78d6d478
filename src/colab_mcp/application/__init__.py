"""Use cases: whatever has state, a decision or several steps."""
