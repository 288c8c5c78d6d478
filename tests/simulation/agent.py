"""The simulated agent: it calls tools, has the user pair again, and follows each run to its end."""

import asyncio
import contextlib
import json
import time

from websockets.protocol import State

from tests.simulation import oracles
from tests.simulation.server import PATIENCE, check_log, start_server

# With these the agent asks for a machine.
_STARTING = {"run_code", "run_code_cell", "run_cells", "start_job", "sync_project"}
_STARTING |= {"get_runtime_info", "get_variables", "restart_kernel"}
# A release waits for a quiet kernel, and a call for the end of a turn.
_TIMINGS = {"attention": 4, "turn": 2}


class Agent:
    def __init__(self, world):
        self.world = world
        self.server = None
        self.pairing = asyncio.Lock()
        self._giving_up = asyncio.Event()
        self._losses_when_paired = 0
        self._stack = contextlib.AsyncExitStack()

    async def stop_server(self):
        server, self.server = self.server, None
        await self._stack.aclose()
        if server:
            check_log(server)

    async def give_up(self):
        """The client cancels the calls that are out."""
        self._giving_up.set()
        self._giving_up = asyncio.Event()

    async def be_paired(self):
        async with self.pairing:
            notebook, is_new = self.world.notebook, self.server is None
            if is_new:
                self.server = await self._stack.enter_async_context(
                    start_server(self.world.folder, **_TIMINGS)
                )
            if is_new or notebook.tab.socket.state is not State.OPEN:
                self.world.tell("the user pairs the tab")
                await self.server.pair(notebook)
                self._losses_when_paired = len(self.world.kernel.losses)
                self.world.machines_for_a_look.add(self._losses_when_paired + 1)

    async def call(self, tool, **arguments):
        """The result's object. Its status may also be `refused`, `cancelled` or `cut off`."""
        await self.be_paired()
        world = self.world
        # While no tab was paired, the user may have started another machine.
        knows_of_release = world.is_released and self._losses_when_paired < world.kernel.machines
        if tool in _STARTING or (tool == "release_runtime" and not knows_of_release):
            world.want_a_machine()
        world.tell(f"> {tool} {json.dumps(arguments).replace(str(world.folder), '')}")
        world.calls_out += 1
        try:
            result = await self._request(self.server, tool, arguments)
        finally:
            world.calls_out -= 1
        world.tell(f"< {json.dumps(result).replace(str(world.folder), '')[:700]}")
        assert "bug in the bridge" not in json.dumps(result), "the bridge met a bug of its own"
        return result

    async def link(self):
        world = self.world
        now = world.server_restarts, len(world.kernel.losses)
        link = {"localPath": "p", "remotePath": "/content/p", "pull": ["out/"]}
        if (await self.follow(await self.call("sync_project", **link)))["status"] == "ok":
            world.link_was_made_after = now
            return True
        return False

    async def be_linked(self):
        """Whether there is a project to run."""
        return self.world.has_link or (self.world.is_linked and await self.link())

    async def start(self, work, wait=5):
        """A call that the client gave up on is sent again, as clients do."""
        result = {"status": "cancelled"}
        while result["status"] == "cancelled":
            result = await self.call(work.tool, **work.arguments, waitSeconds=wait)
        self.hear(work, result)

    async def finish(self, work):
        """Wait until the work's end is told, and once more if the tab was lost meanwhile."""
        work.mark("go").touch()
        deadline = time.monotonic() + PATIENCE
        while work in self.world.open_works:
            assert time.monotonic() < deadline, f"it stalls: {work.word} never ends"
            if run_id := work.run_id or self._find(work):
                self.hear(work, await self.call("wait_for_run", runId=run_id, waitSeconds=5))
            else:
                self.world.open_works.remove(work)

    async def run(self, work):
        await self.start(work)
        await self.finish(work)

    async def finish_all(self):
        for work in self.world.open_works.copy():
            await self.finish(work)

    async def follow(self, result):
        """The end of a run that isn't one piece of work."""
        deadline, run_id = time.monotonic() + PATIENCE, result.get("runId")
        while run_id and result["status"] in ("running", "cancelled"):
            assert time.monotonic() < deadline, f"it stalls: {run_id} never ends"
            result = await self.call("wait_for_run", runId=run_id, waitSeconds=5)
        return result

    def hear(self, work, result):
        work.run_id = result.get("runId", work.run_id)
        if result["status"] in ("running", "cancelled", "cut off"):
            return
        if result.get("finishing"):  # Its last pull may be the first to meet a lost machine.
            self.world.machines_for_a_look.add(self.world.kernel.machines + 1)
        work.results.append(result)
        if result["status"] not in oracles.UNSURE:
            work.restarts_left = 0
        oracles.check_result(self.world, work, result)
        is_worth_a_look = len(work.results) == 1 and result["status"] in ("lost", "unconfirmed")
        if work in self.world.open_works and not is_worth_a_look:
            self.world.open_works.remove(work)

    def _find(self, work):
        return next((c.id for c in self.world.notebook.cells if c.source == work.code), None)

    async def _request(self, server, tool, arguments):
        request_id, reply = server.begin("tools/call", {"name": tool, "arguments": arguments})
        cancelled = asyncio.create_task(self._giving_up.wait())
        await asyncio.wait([reply, cancelled], timeout=PATIENCE, return_when="FIRST_COMPLETED")
        assert not cancelled.cancel() or reply.done(), f"it stalls: {tool} is never answered"
        if not reply.done():
            server.notify("notifications/cancelled", {"requestId": request_id})
            # An answer that crosses the cancel counts, since the server holds it to be delivered.
            await asyncio.wait([reply], timeout=0.3)
            if not reply.done() or "result" not in reply.result():
                return {"status": "cancelled"}
        if not (result := reply.result().get("result")):
            assert server is not self.server, f"the server failed: {reply.result()}"
            return {"status": "cut off"}
        value = {"status": "done"} | json.loads(result["content"][0]["text"])
        return value | {"status": "refused"} if result.get("isError") else value
