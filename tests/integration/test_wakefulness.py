"""The real wakepy, against a power manager of the test's own on a private D-Bus."""

import asyncio
import contextlib
import shutil
import subprocess
import sys
import threading

import pytest

from colab_mcp.container import Container
from colab_mcp.flags import ServerFlags, parse_flags
from tests.harness import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it would ask the real system")

# It names no service to start, so nothing of the desktop's is.
BUS = """<busconfig><listen>{}</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


def wakefulness(*flags):
    return Container(settings=parse_flags(ServerFlags, list(flags))).wakefulness()


@pytest.fixture
def address(tmp_path_factory, monkeypatch):
    address = f"unix:path={tmp_path_factory.mktemp('bus')}/s"
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
    monkeypatch.delenv("XDG_SESSION_DESKTOP", raising=False)
    return address


@pytest.fixture
async def calls(address, tmp_path):
    """The names of the methods that the power manager was asked for."""
    if not shutil.which("dbus-daemon"):
        pytest.skip("dbus-daemon is not installed")
    from jeepney import HeaderFields, MessageType, message_bus, new_method_return
    from jeepney.io.asyncio import open_dbus_connection

    (tmp_path / "bus.conf").write_text(BUS.format(address))
    daemon = await asyncio.create_subprocess_exec(
        "dbus-daemon",
        f"--config-file={tmp_path}/bus.conf",
        "--print-address",
        stdout=subprocess.PIPE,
    )
    calls, ready = [], asyncio.Event()

    async def serve():
        await daemon.stdout.readline()
        async with await open_dbus_connection(address) as connection:
            await connection.send(message_bus.RequestName("org.freedesktop.PowerManagement"))
            while message := await connection.receive():
                if message.body == ("org.freedesktop.PowerManagement",):
                    ready.set()
                elif message.header.message_type is MessageType.method_call:
                    calls.append(message.header.fields[HeaderFields.member])
                    cookie = ("u", (len(calls),)) if calls[-1] == "Inhibit" else ()
                    await connection.send(new_method_return(message, *cookie))

    serving = asyncio.create_task(serve())
    try:
        await asyncio.wait_for(ready.wait(), 20)
        yield calls
    finally:
        serving.cancel()
        await asyncio.wait([serving])
        daemon.terminate()
        await daemon.communicate()


async def test_sleep_is_put_off_until_the_last_holder_lets_go_however_it_does(calls):
    awake = wakefulness()

    async def hold():
        async with awake.held(pytest.fail):
            await asyncio.Event().wait()

    other = asyncio.create_task(hold())
    with contextlib.suppress(ZeroDivisionError):
        async with awake.held(pytest.fail):
            await until(lambda: calls == ["Inhibit"] * 2)
            raise ZeroDivisionError
    await until(lambda: calls == ["Inhibit", "Inhibit", "UnInhibit"])
    other.cancel()
    await until(lambda: calls == ["Inhibit"] * 2 + ["UnInhibit"] * 2)


async def test_the_flag_turns_it_off(address):
    before = set(threading.enumerate())
    async with wakefulness("--no-keep-awake").held(pytest.fail):
        assert set(threading.enumerate()) <= before


async def test_with_no_desktop_the_work_goes_on_and_its_user_is_warned(address, capfd):
    warnings = []
    async with wakefulness().held(warnings.append):
        await until(lambda: warnings)
    assert "turn sleep off" in warnings[0]
    assert capfd.readouterr() == ("", "")
