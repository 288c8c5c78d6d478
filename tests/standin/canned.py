"""A kernel that runs nothing, for speed."""

import asyncio


class CannedKernel:
    """Runs nothing. `script` maps a source to outputs; other sources are printed back.

    A source in `gates` emits its outputs, then doesn't end until that event is set.
    The kernel dies at the end of a source in `fatal`.
    """

    is_down = False

    def __init__(self, script=None):
        self.script = script or {}
        self.gates = {}
        self.fatal = set()
        self.count = 0
        self.notebooks = []
        self._lock = asyncio.Lock()

    @property
    def is_busy(self):
        return self._lock.locked()

    async def execute(self, code, emit, cell_id=None):
        async with self._lock:
            emit("execute_input", {"execution_count": self.count + 1})
            echo = [{"output_type": "stream", "name": "stdout", "text": code}]
            for output in self.script.get(code, echo):
                emit(output["output_type"], output)
            if code in self.gates:
                await self.gates[code].wait()
            self.count = 0 if code in self.fatal else self.count + 1
            return self.count or None

    async def close(self):
        pass
