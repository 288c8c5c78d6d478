"""The server on Windows' Python under Wine, with the stand-in on Linux. See `just windows`."""

import asyncio
import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import Process, printed, until
from tests.standin import Tab, read_link

pytestmark = pytest.mark.windows

HERE = Path(__file__).parent
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "colab-mcp-wine"
PYTHON = FOLDER / "python/python.exe"


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


ENVIRONMENT = {
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEDEBUG": "-all",
    "WINEPATH": on_windows(FOLDER / "python/Library/bin"),
    "LC_ALL": "C.UTF-8",
    "BROWSER": "",
    # Under Wine, compiling the dependencies at each start takes most of a test's time.
    "PYTHONDONTWRITEBYTECODE": "",
}


def python(*arguments, folder="."):
    """Under Wine, Python starts only if its standard streams are pipes, so `cat` carries them."""
    # Wine lets a detached process keep every descriptor but the first two, so no other may lead to
    # the test's stdout, whose end the test waits for.
    pipes = "exec 2> >(exec cat >&2); exec < <(exec cat) > >(exec cat)"
    script = f'cd "$0" && {pipes}; exec /usr/lib/wine/wine64 "$@"'
    return ["bash", "-c", script, str(folder), str(PYTHON), *map(str, arguments)]


async def output_of(command):
    options = {"env": os.environ | ENVIRONMENT, "input": "", "text": True, "capture_output": True}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def _wine_server():
    """Started apart from the tests' processes, so that it holds none of their pipes."""
    options = {"env": os.environ | ENVIRONMENT, "stdout": subprocess.DEVNULL}
    options |= {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["/usr/lib/wine/wineserver", "--persistent=60"], **options)
    subprocess.run(["/usr/lib/wine/wine64", "cmd", "/c", "exit"], **options, check=True)


@pytest.fixture
async def start(tmp_path, workspace):
    """Starts the server, with browser.py for its browser, which is asked once the server ends."""
    words = [on_windows(path) for path in (PYTHON, HERE / "browser.py", tmp_path)]
    flags = ["--browser", subprocess.list2cmdline(words), "--log", on_windows(tmp_path / "logs")]

    @contextlib.asynccontextmanager
    async def server(*program):
        command = python(*(program or ("-m", "colab_mcp")), *flags)
        async with Process.start(tmp_path, command=command, env=ENVIRONMENT) as agent:
            try:
                yield agent
                agent.process.stdin.close()
                await until(lambda: agent.process.returncode is not None)
            finally:
                (tmp_path / "question").touch()

    yield server
    await command_line(workspace, "quit", "--force")


async def command_line(workspace, *words):
    return await output_of(python("-m", "colab_mcp", *words, folder=workspace))


async def pair_in_browser(agent, notebook):
    connecting = asyncio.create_task(agent.connect())
    await until(lambda: agent.links() or connecting.done(), 60)
    assert not connecting.done(), connecting.result()
    await Tab.dial(notebook, *read_link(agent.links()[0]))
    assert (await connecting)["result"] is True


@pytest.fixture
async def agent(start, colab):
    """The Windows process, paired with the stand-in. Its workspace is the `workspace` fixture."""
    async with start() as agent:
        await pair_in_browser(agent, colab)
        yield agent


async def test_the_main_job(agent, workspace):
    (workspace / "my data").mkdir()
    (workspace / "my data/größe.csv").write_bytes(b"n\r\n1\r\n41\r\n")
    sent = await agent.call("upload_files", localPath=".\\my data", waitSeconds=60)
    assert (sent["status"], sent["files"]) == ("ok", 1)

    code = "print(sum(map(int, open('my data/größe.csv').read().split()[1:])), '😀')"
    assert printed(await agent.run(code, waitSeconds=60)) == "42 😀\n"
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);"
    plot = await agent.checked("run_code", code=code, waitSeconds=60)
    assert [block["type"] for block in plot["content"]] == ["text", "image"]

    command = r"mkdir -p out/deep && printf 'a\nb\r\n\032' > out/deep/model.bin && echo trained"
    assert printed(await agent.call("start_job", command=command, waitSeconds=60)) == "trained\n"
    target = on_windows(workspace / "results")
    await agent.call("download_files", remotePath="out", localPath=target, waitSeconds=60)
    assert (workspace / "results/deep/model.bin").read_bytes() == b"a\nb\r\n\x1a"

    await agent.call("export_notebook", localPath="copy.ipynb")
    assert "größe" in (workspace / "copy.ipynb").read_text()
    before = len((await agent.call("get_cells"))["cells"])
    await agent.call("import_notebook", localPath="COPY.ipynb")
    assert len((await agent.call("get_cells"))["cells"]) > before
    assert "outside the workspace" in await agent.refused("upload_files", localPath="C:\\windows")


async def test_files_follow_windows_rules_for_names_and_for_what_is_ignored(agent, workspace):
    (workspace / "code/data").mkdir(parents=True)
    (workspace / "code/.gitignore").write_bytes(b"data/*.csv\r\n")
    for name in ("code/data/big.csv", "code/data/small.txt"):
        (workspace / name).write_text(name)
    await agent.call("upload_files", localPath="code", waitSeconds=60)
    assert printed(await agent.run("!ls code/data", waitSeconds=60)).split() == ["small.txt"]

    names = ["fine.txt", "Twin.txt", "twin.txt", "12:30.log", "NUL", "dot.", "back\\slash"]
    code = f"import os; os.mkdir('odd')\nfor n in {names}: open('odd/' + n, 'w').write(n)"
    await agent.run(code, waitSeconds=60)
    result = await agent.call("download_files", remotePath="odd", waitSeconds=60)
    arrived = {file.name: file.read_text() for file in (workspace / "odd").iterdir()}
    assert "fine.txt" in arrived
    assert all(name == content for name, content in arrived.items())
    assert all(json.dumps(name) in json.dumps(result) for name in set(names) - set(arrived))


async def test_the_project_loop(agent, workspace):
    (workspace / "pkg").mkdir()
    (workspace / "pkg/model.py").write_bytes(b"RATE = 1\r\n")
    await agent.call("sync_project", pull=["out/"], waitSeconds=60)
    code = """
import os, pkg.model
os.makedirs('out', exist_ok=True)
print(pkg.model.RATE, file=open('out/rate.txt', 'w'), flush=True)
"""
    await agent.run(code, waitSeconds=60)
    assert (workspace / "out/rate.txt").read_bytes() == b"1\n"

    (workspace / "pkg/model.py").write_bytes(b"RATE = 22\r\n")
    again = await agent.run(code, waitSeconds=60)
    assert again["sync"]["sent"] == ["pkg/model.py"]
    assert (workspace / "out/rate.txt").read_bytes() == b"22\n"

    (workspace / "pkg/model.py").unlink()
    job = await agent.call("start_job", command="ls pkg", waitSeconds=60)
    assert "model.py" not in printed(job)


async def test_the_browser_outlives_a_clients_job_object(start, canned, tmp_path):
    async with start(HERE / "in_job.py", "open") as agent:
        await pair_in_browser(agent, canned)
    await until((tmp_path / "answer").exists)


async def test_the_pairing_outlives_a_clients_job_object_and_commands_use_it(
    start, colab, workspace
):
    async with start(HERE / "in_job.py", "open") as first:
        await pair_in_browser(first, colab)
        assert "background" not in await first.call("get_status")
    async with start(HERE / "in_job.py", "closed") as second:
        assert (await second.call("get_status"))["connected"]
    script = "mkdir out; echo größe | tee out/a.txt"
    words = ["run", "--pull", "out/", "--", "bash", "-c", script]
    assert await command_line(workspace, *words) == "größe\n"
    assert (workspace / "out/a.txt").read_text() == "größe\n"
    await command_line(workspace, "quit")
    status = json.loads(await command_line(workspace, "status", "--json"))
    assert (status["connected"], status["jobs"][0]["status"]) == (False, "ok")


async def test_started_from_a_virtual_environment_it_stays_in_that_and_outlives_the_launcher(
    start, canned, workspace, tmp_path
):
    venv = tmp_path / "venv"
    await output_of(
        python("-m", "venv", "--without-pip", "--system-site-packages", on_windows(venv))
    )
    note = "import sys; print(*sys.orig_argv, file=open(sys.prefix + '/starts', 'a'), flush=True)"
    (venv / "Lib/site-packages/note.pth").write_text(note)
    launch = "import subprocess, sys; subprocess.run(sys.argv[1:], stdin=0, stdout=1, stderr=2)"
    program = ["-c", launch, on_windows(venv / "Scripts/python.exe"), "-m", "colab_mcp"]
    async with start(*program) as agent:
        await pair_in_browser(agent, canned)
        assert "background" not in await agent.call("get_status")
    assert "background-process" in (venv / "starts").read_text()
    assert json.loads(await command_line(workspace, "status", "--json"))["connected"]


async def test_in_a_job_object_that_nothing_may_leave_all_else_works(start, canned, workspace):
    async with start(HERE / "in_job.py", "closed") as agent:
        await pair_in_browser(agent, canned)
        assert printed(await agent.run("x")) == "x"
        assert "job object" in (await agent.call("get_status"))["background"]
    assert not json.loads(await command_line(workspace, "status", "--json"))["connected"]


async def test_in_a_job_the_default_browser_opens_even_if_the_desktop_does_not_answer(tmp_path):
    (tmp_path / "question").touch()
    browser = " ".join(f'"Z:{path}"' for path in (PYTHON, HERE / "browser.py", tmp_path))
    code = f"""
import os, win32api, win32job
from colab_mcp.adapters.local.open_link import open_link
job = win32job.CreateJobObject(None, "")
win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
os.environ["BROWSER"] = {browser!r} + " %s"
assert open_link("about:blank#a=1&b=2", [])
"""
    await output_of(python("-c", code))
    assert (tmp_path / "links").read_text() == "about:blank#a=1&b=2"


async def test_the_port_is_held_exclusively():
    code = """
import socket
from colab_mcp.adapters.tab.loopback import bind_loopbacks
print({s.getsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE) for s in bind_loopbacks(0)})
"""
    assert await output_of(python("-c", code)) == "{1}\n"


async def test_doctor_passes_and_system32_is_not_the_workspace():
    system32 = FOLDER / "prefix/drive_c/windows/system32"
    report = await output_of(python("-m", "colab_mcp", "doctor", "--json", folder=system32))
    details = {check["name"]: check["detail"] for check in json.loads(report)["checks"]}
    assert "Windows" in details["versions"]
    assert details["workspace"].endswith("\\colab-mcp")
