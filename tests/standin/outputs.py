"""How the page turns a kernel's messages into a cell's outputs."""

_RECORDS = ("stream", "display_data", "execute_result", "error")


class OutputArea:
    """The outputs of one run. `displays` is the notebook's: a display id to its outputs."""

    def __init__(self, displays):
        self.outputs = []
        self.count = None
        self._displays = displays
        self._clears_at_next_output = False
        self._tags = frozenset()
        self._tags_of_outputs = []

    def receive(self, kind, content):
        display_id = (content.get("transient") or {}).get("display_id")
        for shown in self._displays.get(display_id, ()):
            shown |= {"data": content["data"], "metadata": content.get("metadata", {})}
        if kind == "execute_input":
            self.count = content["execution_count"]
        elif kind == "clear_output" and content.get("wait"):
            self._clears_at_next_output = True
        elif kind == "clear_output":
            self._clear(content.get("output_tags", ()))
        elif change := content.get("metadata", {}).get("outputarea"):
            self._tags = self._tags.union(change["add_tags"]).difference(change["remove_tags"])
        elif kind in _RECORDS:
            self._add(kind, content)
            if display_id:
                self._displays.setdefault(display_id, []).append(self.outputs[-1])

    def _add(self, kind, content):
        if self._clears_at_next_output:
            self._clear(())
        last = (self.outputs[-1].get("name"), self._tags_of_outputs[-1]) if self.outputs else None
        if kind == "stream" and last == (content["name"], self._tags):
            self.outputs[-1]["text"] += content["text"]
        else:
            self.outputs.append({"output_type": kind, **content})
            self.outputs[-1].pop("transient", None)
            self._tags_of_outputs.append(self._tags)

    def _clear(self, tags):
        """Remove the outputs that have all these tags."""
        self._clears_at_next_output = False
        for index in reversed(range(len(self.outputs))):
            if self._tags_of_outputs[index].issuperset(tags):
                del self.outputs[index], self._tags_of_outputs[index]


def last_lines(text, most, *, notice):
    """The end of a stream, as the tab keeps it."""
    body = text.removesuffix("\n")
    lines = body.rsplit("\n", most)
    if len(lines) <= most:
        return text
    first = f"\x1b[1;30;43mStreaming output truncated to the last {most} lines.\x1b[0m\n"
    return (first if notice else "") + text[len(lines[0]) + 1 :]
