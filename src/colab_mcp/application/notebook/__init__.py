"""A tab's notebook: its cells, the rules for edits, and import and export."""
