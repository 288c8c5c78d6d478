"""The notebook, and the MCP server that the page puts in front of it."""

import asyncio
import random
import string
from dataclasses import dataclass, field

from tests.standin.outputs import OutputArea
from tests.standin.results import tool_result, written
from tests.standin.switches import Switches

FIRST_CELL = "lIYdn1woOS1n"
_TYPES = {"string": str, "integer": int, "boolean": bool}
# Calls that arrive within this many seconds count as sent together.
_TOGETHER = 0.01


class Refusal(Exception):
    pass


class DropSocket(Exception):
    pass


@dataclass
class Cell:
    id: str
    kind: str
    source: str
    outputs: list = field(default_factory=list)
    count: int | None = None
    running: bool = False


class Notebook:
    def __init__(self, kernel, switches=None, *, seed=0, metadata=None):
        """Notebooks with the same `seed` give their cells the same ids."""
        self.kernel = kernel
        kernel.notebooks.append(self)
        self.metadata = metadata or {}
        """As in the notebook's file. It may ask for an accelerator."""
        self.is_open = True
        """Whether a tab shows it, which it may do with no socket to the bridge."""
        self.tab = None
        self.switches = switches or Switches()
        self.cells = [Cell(FIRST_CELL, "code", "")]
        self.calls = []
        """(tool, arguments) as received."""
        self.trips = 0
        """The longest chain of calls in which each came after the reply to the one before.

        Calls sent together are one trip, provided that `latency` lets them all arrive first.
        """
        self.bytes_sent = 0
        """The size of all replies, as JSON."""
        self.methods = []
        self.executed = []
        """Sources that reached the kernel."""
        self.before_call = None
        """An async hook that gets (tool, arguments), and may raise `DropSocket`."""
        self._random = random.Random(seed)
        self._trips_answered = 0
        self._arrived_together = []
        self._run_anyway = asyncio.Event()
        self._displays = {}
        self._cancelled = set()
        self._tasks = set()

    def cell(self, cell_id):
        return next((cell for cell in self.cells if cell.id == cell_id), None)

    def append(self, source, kind="code", **state):
        """Add a cell as the user would."""
        self.cells.append(Cell(self._new_id(), kind, source, **state))
        return self.cells[-1]

    def called(self, tool):
        return [arguments for name, arguments in self.calls if name == tool]

    def spawn(self, work):
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run_all(self):
        for cell in list(self.cells):
            if cell.kind == "code":
                await self.execute(cell)

    async def press_stop(self):
        """Interrupt whatever runs. Returns whether anything did."""
        was_busy = self.kernel.is_busy
        if was_busy:
            await self.kernel.interrupt()
        return was_busy

    def click_run_anyway(self):
        self.switches.awaits_run_anyway = False
        self._run_anyway.set()
        self._run_anyway = asyncio.Event()

    def wipe(self):
        """As a reload does to the scratch notebook."""
        self.cells = [Cell(FIRST_CELL, "code", "")]

    def on_machine_gone(self):
        if self.tab and not self.switches.socket_survives_machine:
            self.tab.break_off()

    async def close(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def answer(self, message):
        """The reply to one JSON-RPC message, or None."""
        method, params = message.get("method"), message.get("params") or {}
        self.methods.append(method)
        if method == "notifications/cancelled":
            self._cancelled.add(params.get("requestId"))
        if "id" not in message or method is None:
            return None
        trip = self._trips_answered + (method == "tools/call")
        self.trips = max(self.trips, trip)
        if delay := self.switches.latency + self._random.random() * self.switches.jitter:
            await asyncio.sleep(delay)
        if method == "initialize":
            if not self.switches.answers_initialize:
                return None
            server = {"name": "ColabMCP", "version": "1.0.0"}
            capabilities = {"tools": {"listChanged": True}}
            reply = {
                "result": {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": capabilities,
                    "serverInfo": server,
                }
            }
        elif method == "tools/list":
            reply = {"result": {"tools": self.switches.tools}}
        elif method == "tools/call":
            if self.switches.shuffles_calls:
                await self._wait_for_turn()
            reply = await self._call(params["name"], params.get("arguments") or {})
        elif method == "ping":
            reply = {"result": {}}
        else:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        is_cancelled = message["id"] in self._cancelled and not self.switches.answers_cancelled
        if reply is None or is_cancelled:
            return None
        self._trips_answered = max(self._trips_answered, trip)
        return {**reply, "jsonrpc": "2.0", "id": message["id"]}

    async def execute(self, cell):
        """Run a cell, as the page or the user's click does, and return its outputs."""
        return (await self._execute(cell))[0]

    async def _execute(self, cell):
        """The cell's outputs, and whether the kernel died under it."""
        if not cell.source.strip():
            return [], False
        if self.switches.awaits_run_anyway:
            await self._run_anyway.wait()
        area, cell.running = OutputArea(self._displays), True
        if self.switches.live_outputs:
            cell.outputs = area.outputs
        if self.switches.rerun_clears_count:
            cell.count = None

        def emit(kind, content):
            if kind != "update_display_data" or self.switches.applies_display_updates:
                area.receive(kind, content)

        self.executed.append(cell.source)
        cell_id = cell.id if self.switches.sends_cell_id else None
        died = await self.kernel.execute(cell.source, emit, cell_id) is None
        cell.outputs, cell.running = self._limited(area.outputs), False
        if area.count and self.switches.counts and (self.switches.count_when_killed or not died):
            cell.count = area.count
        return cell.outputs, died

    async def _wait_for_turn(self):
        def serve():
            turns, self._arrived_together = self._arrived_together, []
            self._random.shuffle(turns)
            for turn in turns:
                turn.set()

        if not self._arrived_together:
            asyncio.get_running_loop().call_later(_TOGETHER, serve)
        self._arrived_together.append(asyncio.Event())
        await self._arrived_together[-1].wait()

    async def _call(self, name, arguments):
        self.calls.append((name, arguments))
        if self.before_call:
            await self.before_call(name, arguments)
        try:
            self._validate(name, arguments)
            tool = getattr(self, f"_{name}", None)
            value = await tool(**arguments) if tool else {"echo": arguments}
        except Refusal as refusal:
            if self.switches.errors_as == "jsonrpc":
                return {"error": {"code": -32602, "message": str(refusal)}}
            return {
                "result": {"content": [{"type": "text", "text": str(refusal)}], "isError": True}
            }
        if value is None:
            return None
        return {"result": tool_result(value, self.switches)}

    def _validate(self, name, arguments):
        schema = next((t["inputSchema"] for t in self.switches.tools if t["name"] == name), None)
        if schema is None:
            raise Refusal(f"Tool {name} not found")
        for key in {*schema.get("required", ()), *arguments}:
            rule, value = schema["properties"].get(key), arguments.get(key)
            if (
                rule is None
                or type(value) is not _TYPES[rule["type"]]
                or value not in rule.get("enum", [value])
                or ("minimum" in rule and not rule["minimum"] <= value <= rule["maximum"])
            ):
                raise Refusal(f"Invalid arguments for tool {name}: {key}")

    async def _get_cells(self, cellIndexStart=0, cellIndexEnd=None, includeOutputs=False):
        if cellIndexEnd is not None and cellIndexEnd < cellIndexStart:
            raise Refusal("cellIndexEnd is below cellIndexStart")
        if cellIndexStart >= max(len(self.cells), 1) and self.switches.past_the_end == "error":
            raise Refusal("cellIndexStart is out of range")
        listed = []
        for cell in self.cells[cellIndexStart : None if cellIndexEnd is None else cellIndexEnd + 1]:
            source = cell.source.splitlines(keepends=True)
            listed.append({"cell_type": cell.kind, "id": cell.id, "source": source})
            if includeOutputs and cell.kind == "code":
                listed[-1] |= {
                    "outputs": written(cell.outputs, self.switches),
                    "execution_count": cell.count,
                }
        return {"cells": listed}

    async def _add_code_cell(self, cellIndex, language, code):
        return self._insert(cellIndex, "code", code)

    async def _add_text_cell(self, cellIndex, content):
        return self._insert(cellIndex, "markdown", content)

    async def _update_cell(self, cellId, content):
        content = self._accepted(content)
        if cell := self._existing(cellId):
            cell.source = content
            if self.switches.update_clears_outputs:
                cell.outputs = []
        return {}

    async def _move_cell(self, cellId, cellIndex):
        if cell := self._existing(cellId):
            self._check_index(cellIndex, len(self.cells) - 1)
            self.cells.remove(cell)
            self.cells.insert(cellIndex, cell)
        return {}

    async def _delete_cell(self, cellId):
        cell = self._existing(cellId)
        last = self.switches.delete_last_cell if cell and len(self.cells) == 1 else "allow"
        if last == "error":
            raise Refusal("A notebook needs a cell")
        if cell and last != "ignore":
            self.cells.remove(cell)
        if last == "replace":
            self.append("")
        return {}

    async def _run_code_cell(self, cellId):
        cell = self._existing(cellId)
        if cell and cell.kind != "code" and self.switches.run_text_cell == "error":
            raise Refusal("Not a code cell")
        if cell is None or cell.kind != "code":
            return {"outputs": []}
        reaction = self._reaction_to_a_run()
        if reaction == "empty_then_run":
            self.spawn(self.execute(cell))
        if reaction != "block":
            shown = cell.outputs if reaction == "old_outputs" else []
            return {"outputs": written(shown, self.switches)}
        outputs, died = await self._execute(cell)
        if not self.switches.answers_runs or (died and self.switches.when_kernel_dies == "silence"):
            return None
        if self.cell(cellId) is None and self.switches.delete_running_cell == "silence":
            return None
        return {"outputs": written(outputs, self.switches)}

    def _reaction_to_a_run(self):
        if self.switches.is_unresponsive:
            return "old_outputs"
        if self.switches.awaits_run_anyway:
            return self.switches.before_run_anyway
        return self.switches.when_busy if self.kernel.is_busy or self.kernel.is_down else "block"

    def _existing(self, cell_id):
        cell = self.cell(cell_id)
        if cell is None and self.switches.missing_cell == "error":
            raise Refusal("Internal error")
        return cell

    def _check_index(self, index, last):
        if index > last and self.switches.past_the_end == "error":
            raise Refusal("Index out of range")

    def _insert(self, index, kind, source):
        self._check_index(index, len(self.cells))
        cell = Cell(self._new_id(), kind, self._accepted(source))
        self.cells.insert(index, cell)
        return {"newCellId": cell.id}

    def _accepted(self, source):
        limit, reaction = self.switches.largest_source, self.switches.oversize_source
        if limit and len(source) > limit and reaction != "cut":
            raise DropSocket if reaction == "drop" else Refusal("The cell is too large")
        return source[:limit]

    def _new_id(self):
        return "".join(self._random.choices(string.ascii_letters + string.digits + "-_", k=12))

    def _limited(self, outputs):
        limit, reaction = self.switches.largest_output, self.switches.oversize_output
        for output in (output for output in outputs if output["output_type"] == "stream"):
            if limit and len(output["text"]) > limit:
                if reaction == "drop":
                    raise DropSocket
                exceeded = {"name": "stderr", "text": "IOPub data rate exceeded.\n"}
                output |= {"text": output["text"][:limit]} if reaction == "cut" else exceeded
        return outputs
