// A tab built on the official SDK's McpServer, as the real page appears to be.
// Usage: node tab.js TOKEN PORT. A run prints its cell's source back.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { JSONRPCMessageSchema } from "@modelcontextprotocol/sdk/types.js";
import WebSocket from "ws";
import { z } from "zod";

const [token, port] = process.argv.slice(2);
const server = new McpServer({ name: "ColabMCP", version: "1.0.0" });
const cells = [{ cell_type: "code", id: "lIYdn1woOS1n", source: [], outputs: [], execution_count: null }];
let ids = 0;
let count = 0;

function tool(name, shape, work) {
  server.registerTool(name, { inputSchema: z.strictObject(shape) }, async (input) => {
    const value = (await work(input)) ?? {};
    return { content: [{ type: "text", text: JSON.stringify(value) }], structuredContent: value };
  });
}

function find(id) {
  const cell = cells.find((each) => each.id === id);
  if (!cell) throw new Error("No such cell");
  return cell;
}

function add(index, cell_type, text) {
  const id = `cell${++ids}`;
  cells.splice(index, 0, { cell_type, id, source: [text], outputs: [], execution_count: null });
  return { newCellId: id };
}

const cellId = z.string();
const cellIndex = z.int().min(0);
const language = z.enum(["python", "r", "julia"]);
const range = { cellIndexStart: cellIndex.optional(), cellIndexEnd: cellIndex.optional() };
const take = (id) => cells.splice(cells.indexOf(find(id)), 1)[0];

tool("add_code_cell", { cellIndex, language, code: z.string() }, (a) => add(a.cellIndex, "code", a.code));
tool("add_text_cell", { cellIndex, content: z.string() }, (a) => add(a.cellIndex, "markdown", a.content));
tool("update_cell", { cellId, content: z.string() }, (a) => void (find(a.cellId).source = [a.content]));
tool("move_cell", { cellId, cellIndex }, (a) => void cells.splice(a.cellIndex, 0, take(a.cellId)));
tool("delete_cell", { cellId }, (a) => void take(a.cellId));
tool("get_cells", { ...range, includeOutputs: z.boolean().default(false) }, (a) => ({
  cells: cells
    .slice(a.cellIndexStart ?? 0, (a.cellIndexEnd ?? cells.length) + 1)
    .map(({ outputs, execution_count, ...cell }) =>
      a.includeOutputs && cell.cell_type === "code" ? { ...cell, outputs, execution_count } : cell),
}));
tool("run_code_cell", { cellId }, async (a) => {
  const cell = find(a.cellId);
  // Half an emoji, as a page that shortens text can leave.
  cell.outputs = [{ output_type: "stream", name: "stdout", text: [...cell.source, "😀"[0]] }];
  if (cell.source[0] === "slow") await new Promise((resolve) => setTimeout(resolve, 3000));
  cell.execution_count = ++count;
  return { outputs: cell.outputs };
});

const socket = new WebSocket(`ws://localhost:${port}/?access_token=${token}`, "mcp", {
  origin: "https://colab.research.google.com",
});
const transport = {
  start: async () => {},
  send: async (message) => socket.send(JSON.stringify(message)),
  close: async () => socket.close(),
};
socket.on("message", (frame) => transport.onmessage(JSONRPCMessageSchema.parse(JSON.parse(frame))));
socket.on("close", () => process.exit(0));
socket.on("open", async () => {
  await server.connect(transport);
  server.sendToolListChanged();
});
