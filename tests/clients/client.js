// The official SDK as the client, with tab.js as the tab. Usage: node client.js COMMAND ARGUMENT...
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "tests", version: "0" });
const changed = () =>
  new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));
const call = async (name, input = {}, options = {}) =>
  (await client.callTool({ name, arguments: input }, undefined, options)).structuredContent;

await client.connect(new StdioClientTransport({ command, args }));
console.log(`${(await client.listTools()).tools.length} tools`);
assert.match((await call("get_cells")).error, /open_colab_browser_connection/);

const { pairingCode } = await call("open_colab_browser_connection", { openBrowser: false });
const script = fileURLToPath(new URL("tab.js", import.meta.url));
const tab = spawn(process.execPath, [script, ...pairingCode.split("&")], { stdio: "inherit" });
await changed();
assert.equal((await call("get_status")).pageDifferences, undefined);

const { newCellId: cellId } = await call("add_code_cell", { code: "a" });
const { newCellId: note } = await call("add_text_cell", { content: "note" });
await call("update_cell", { cellId, content: "größe" });
await call("move_cell", { cellId: note, cellIndex: 0 });
await call("delete_cell", { cellId: "lIYdn1woOS1n" });
assert.deepEqual((await call("get_cells")).cells.map((cell) => cell.source), ["note", "größe"]);
assert.equal((await call("run_code_cell", { cellId })).outputs[0].text, "größe\ufffd");

// The client's timeout sends a cancel, which the tab's SDK would obey if it were passed on.
await assert.rejects(call("run_code", { code: "slow" }, { timeout: 200 }), /timed out/);
const { runId } = (await call("get_status")).activeRuns[0];
let reports = 0;
const ended = await call("wait_for_run", { runId }, { onprogress: () => reports++ });
assert.deepEqual([ended.status, ended.outputs[0].text], ["ok", "slow\ufffd"]);
assert.ok(reports > 0);

tab.kill();
await changed();
assert.equal((await call("get_status")).connected, false);
await client.close();
console.log("all held");
