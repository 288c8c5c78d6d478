"""A program that follows 0.2.0's docs keeps working, or the changelog has its step.

`tests/stored/0.2.0/` has that version's own list of tools, and its docs' example of embedding. The
tables here are from its docs too, so none of them changes with the product.
"""

import json
from pathlib import Path

import pytest
from fastmcp import Client

import colab_mcp
from colab_mcp.domain.links import parse_link
from colab_mcp.flags import DoctorFlags, ServerFlags, parse_flags
from tests.harness import ClientAgent, outcome, printed, write

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored/0.2.0"
TOOLS = json.loads((STORED / "tools.json").read_text())
NOTEBOOK = "https://colab.research.google.com/drive/abc"

# Each setting's default, then a text for it, and what that means.
SETTINGS = {
    "log": (None, "/logs", Path("/logs")),
    "port": (0, "8765", 8765),
    "connect-timeout": (60, "5", 5),
    "wait": (25, "3600", 3600),
    "max-output": (10_000, "300000", 300_000),
    "notebook": (None, NOTEBOOK, NOTEBOOK),
    "account": (None, "me@example.org", "me@example.org"),
    "browser": (None, "firefox %s", "firefox %s"),
    "workspace": (None, "/project", Path("/project")),
}
GITHUB = "/github/o/r/blob/main/n.ipynb"
LINKS = {
    "colab.research.google.com/drive/abc?usp=sharing#scrollTo=x": "/drive/abc",
    "colab.google.com/drive/abc": "/drive/abc",
    "drive.google.com/file/d/abc/view": "/drive/abc",
    "drive.google.com/open?id=abc": "/drive/abc",
    f"colab.research.google.com{GITHUB}": GITHUB,
    "colab.research.google.com/gist/o/12ab/n.ipynb": "/gist/o/12ab/n.ipynb",
    "colab.research.google.com/notebooks/intro.ipynb": "/notebooks/intro.ipynb",
    "github.com/o/r/blob/main/n.ipynb": GITHUB,
    "raw.githubusercontent.com/o/r/main/n.ipynb": GITHUB,
}
EXPORTS = """ColabSessionProxy ColabProxyMiddleware ColabWebSocketServer Settings FE_CONNECTED_KEY
PROXY_TOKEN_KEY PROXY_PORT_KEY COLAB COLAB_ALT_DOMAIN SCRATCH_PATH UI_CONNECTION_TIMEOUT"""
OF_THE_PROXY = "start_proxy_server cleanup wss proxy_server middleware server"
OF_THE_LISTENER = """token port allowed_origins connection_lock connection_live read_stream
write_stream"""

# What 0.2.0 did and today's version doesn't, each with a word of its step in the changelog.
EXCEPTIONS = {
    "the pairing ends with the client": "--no-background",
    "Cursor takes the same block as other clients": "${workspaceFolder}",
    "the kernel stays idle under a job": "timeoutSeconds",
    "only a cell's own shell commands can fail it": "|| true",
    "a cell that catches Stop is ok": "fromCellId",
    "a cell from before the hooks is ok": "unconfirmed",
    "a run behind a release starts a new machine": "behind a release",
    "a run ends once its results are home": "finishing",
    "a cancelled call that is sent again always joins": "cancelled call",
    "start_job always starts its command": "start_job",
    "release_runtime lets unpulled files go at once": "release_runtime",
    "hidden and ignored files stay home though git tracks them": "exclude",
    "a file that is no longer ignored is sent": "include",
    "a result is synced as any file, and comes home again if deleted": "download_files",
    "a pull follows links, and leaves hidden entries": "hidden entries",
    "pulled lists all of a run's results": "sync.pulled",
    "jobs have the project on their path": "PYTHONPATH",
    "a sync reloads, and only what changed": "reloaded",
    "every new kernel starts in the project": "notebook's kernel",
    "all of a tab's links have one token": "other_notebook",
    "get_variables lists imported names": "get_variables",
    "an export has every cell": "cellCount",
}


def test_each_exception_has_its_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("\\|", "|")
    steps = changelog.partition("\n## 0.2.0")[0].rpartition("### Upgrading")[2]
    assert [name for name, word in EXCEPTIONS.items() if word not in steps] == []


async def test_every_tool_takes_the_same_arguments_with_the_same_defaults():
    async with colab_mcp.ColabSessionProxy() as proxy, Client(proxy.server) as client:
        tools = {tool.name: tool for tool in await client.list_tools()}
    for name, old in TOOLS.items():
        schema = tools[name].input_schema
        assert set(schema.get("required", ())) <= set(old["required"]), name
        for argument, kind in old["arguments"].items():
            now = {k: v for k, v in schema["properties"][argument].items() if k != "description"}
            assert now == kind, (name, argument)
        # A client asks its user before a tool whose hints have become less safe.
        hints = tools[name].annotations.model_dump(by_alias=True, exclude_none=True)
        assert hints == old["annotations"], name


@pytest.mark.parametrize("flags", [ServerFlags, DoctorFlags])
def test_every_flag_and_variable_means_the_same(flags):
    words = [word for name, (_, text, _) in SETTINGS.items() for word in (f"--{name}", text)]
    variables = {f"COLAB_MCP_{n.upper().replace('-', '_')}": s[1] for n, s in SETTINGS.items()}
    plain, by_flag = parse_flags(flags, [], {}), parse_flags(flags, words, {"COLAB_MCP_WAIT": "1"})
    by_variable = parse_flags(flags, [], variables | {"COLAB_MCP_ENABLE_PROXY": "false"})
    for name, (default, _, value) in SETTINGS.items():
        found = [getattr(each, name.replace("-", "_")) for each in (plain, by_flag, by_variable)]
        assert found == [default, value, value], name
    assert (plain.enable_proxy, by_variable.enable_proxy) == (True, False)
    assert parse_flags(flags, ["-l", "/logs"], {}).log == Path("/logs")
    for word, is_on in (("-p", True), ("--enable-proxy", True), ("--no-enable-proxy", False)):
        assert parse_flags(flags, [word], {}).enable_proxy is is_on


def test_doctor_has_its_own_flags():
    flags = parse_flags(DoctorFlags, ["--json", "--live"], {})
    assert (flags.as_json, flags.live) == (True, True)


def test_every_form_of_link_opens_its_notebook():
    for link, path in LINKS.items():
        assert parse_link(link).path == parse_link(f"https://{link}").path == path


async def test_the_example_of_embedding_works_and_every_name_is_there(canned):
    example = {"__name__": "example"}
    exec((STORED / "embedding.py.txt").read_text(), example)
    assert set(EXPORTS.split()) <= set(colab_mcp.__all__)
    async with colab_mcp.ColabSessionProxy() as proxy, Client(example["build"](proxy)) as client:
        assert [name for name in OF_THE_PROXY.split() if not hasattr(proxy, name)] == []
        await ClientAgent(client).pair(canned)
        assert (await client.call_tool("colab_is_ready")).data is True
    async with colab_mcp.ColabWebSocketServer(port=0) as listener:
        assert [name for name in OF_THE_LISTENER.split() if not hasattr(listener, name)] == []


async def test_the_examples_of_a_project_work(agent, colab, workspace):
    train = b"""import model, os, sys
os.makedirs("checkpoints", exist_ok=True)
print("epoch", model.N, *sys.argv[1:], os.path.exists("checkpoints/last.pt"))
open("checkpoints/last.pt", "w").write("weights")
"""
    write(workspace, {"train.py": train, "model.py": b"N = 0"})
    linked = await agent.call("sync_project", pull=["checkpoints/"], waitSeconds=3600)
    assert (outcome(linked), linked["sync"]["sent"]) == ("ok", ["model.py", "train.py"])
    assert linked["remotePath"] == "/content/workspace"
    write(workspace, {"model.py": b"N = 1\ndef curves(): return [0.69]"})
    results = [await agent.call("start_job", command="python train.py")]
    while len(results) < 2 or results[-1]["status"] == "running" or "finishing" in results[-1]:
        results.append(await agent.wait(results[0], waitSeconds=3600))
    told = {key: names for each in results for key, names in each.get("sync", {}).items()}
    assert (told["sent"], told["pulled"]) == (["model.py"], ["checkpoints/last.pt"])
    assert (outcome(results[-1]), "".join(map(printed, results))) == ("ok 0", "epoch 1 False\n")
    assert printed(await agent.run("from model import curves\ncurves()")) == "[0.69]"
    await colab.kernel.replace_machine()
    resumed = await agent.call("start_job", command="python train.py --resume", waitSeconds=3600)
    assert printed(resumed) == "epoch 1 --resume True\n"
    assert "project" in await agent.call("get_status")


async def test_every_tool_answers_a_call_with_all_of_its_arguments(agent, colab, workspace):
    used = {name: {"notebook"} for name in TOOLS}

    async def call(tool, keys="", **arguments):
        """`keys` are those of the result that the docs name."""
        if "waitSeconds" in TOOLS[tool]["arguments"]:
            arguments["waitSeconds"] = 120
        used[tool] |= set(arguments)
        result = await agent.call(tool, **arguments)
        assert set(keys.split()) <= set(result), tool
        assert result.get("status", "ok") in ("ok", "requested"), result
        return result

    run, limit = "runId status elapsedSeconds outputs", {"timeoutSeconds": 120}
    code = (await call("add_code_cell", code="n = 1", cellIndex=0, language="python"))["newCellId"]
    text = (await call("add_text_cell", content="# A", cellIndex=0))["newCellId"]
    await call("update_cell", cellId=code, content="n = 2; print(n)")
    await call("edit_cell", cellId=code, oldText="2", newText="3")
    await call("move_cell", cellId=code, cellIndex=0)
    assert printed(await call("run_code_cell", run, cellId=code, **limit)) == "3\n"
    await call("run_code", run, code="n", keep=False, cellIndex=0, **limit)
    await call("run_cells", "cells", cellIndexStart=0, cellIndexEnd=1, keepGoing=True, **limit)
    await call("run_cells", "cells", fromCellId=code, toCellId=text)
    await call("get_cells", "cells", cellIndexStart=0, cellIndexEnd=1, includeOutputs=True)
    await call("get_cells", "cells", outline=True, errorsOnly=True, search="n", maxBytes=2000)
    await call("read_cell", "text", cellId=code, part="outputs", offset=0, maxBytes=2000)
    await call("get_variables", "variables", search="n")
    notebook = {"localPath": "n.ipynb"}
    await call(
        "export_notebook", "path cellCount", **notebook, overwrite=True, includeOutputs=False
    )
    await call("delete_cell", cellId=text)
    await call("delete_cell", "deleted", cellIds=[code])
    await call("import_notebook", "cellsAdded firstIndex", **notebook, mode="append")

    write(workspace / "d", {"a.txt": b"1", "b.txt": b"2", "c": b"3"})
    how = {"overwrite": True, "include": ["*.txt"], "exclude": ["b.*"], "remotePath": "there"}
    await call("upload_files", "files bytes skipped remotePath", localPath="d", **how)
    await call("download_files", "files bytes skipped localPath", localPath="e", **how)
    assert [file.name for file in (workspace / "e").iterdir()] == ["a.txt"]
    await call("sync_project", "sync remotePath", localPath="d", remotePath="p", pull=[])
    await call("sync_project", unlink=True)

    colab.kernel.set_secret("KEY", "a long secret")
    job = await call("start_job", f"{run} exitCode", command="echo $KEY", secrets=["KEY"], **limit)
    assert printed(job) == "***\n"
    await call("wait_for_run", run, runId=job["runId"], maxBytes=2000)
    await call("wait_for_run", "runs", runIds=[job["runId"]])
    await call("stop_run", runId=job["runId"])
    await call("get_runtime_info", "jobs workingFolder")
    await call("get_status", "connected notebook")
    await call("restart_kernel", "restarted")
    await call("release_runtime", "status")
    link = {"notebookUrl": NOTEBOOK, "openBrowser": False, "notebook": "train"}
    await call("open_colab_browser_connection", "result reason advice link", **link)
    assert used == {name: set(tool["arguments"]) for name, tool in TOOLS.items()}
