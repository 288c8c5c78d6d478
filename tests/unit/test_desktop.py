import os
import plistlib

import pytest

from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.domain.errors import NoBrowser

WSL = "5.15.153.1-microsoft-standard-WSL2"


@pytest.fixture
def desktop(tmp_path):
    def describe(*files, system="linux", release="6.8", **environment):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch(mode=0o755)
        return Desktop(system, release, {"PATH": str(tmp_path / "bin"), **environment}, tmp_path)

    return describe


@pytest.mark.parametrize(
    ("chosen", "arguments"),
    [
        ("fox", ["%s"]),
        ("fox --profile 'My Work' --proxy=a:1", ["--profile", "My Work", "--proxy=a:1", "%s"]),
        ("fox --app=%s --new", ["--app=%s", "--new"]),
        ("absent:fox", ["%s"]),
    ],
)
def test_a_chosen_browser_is_the_only_command(desktop, tmp_path, chosen, arguments):
    expected = [str(tmp_path / "bin/fox"), *arguments]
    assert desktop("bin/fox", "bin/xdg-open", BROWSER=chosen).opener(None)[0] == expected
    assert desktop("bin/other", BROWSER="other").opener(chosen)[0] == expected


def test_a_chosen_browser_may_be_a_path_with_spaces(desktop, tmp_path):
    path = str(tmp_path / "My Apps/fox")
    assert desktop("My Apps/fox").opener(path)[0] == [path, "%s"]


def test_a_chosen_browser_that_is_missing_is_not_replaced_by_another(desktop):
    with pytest.raises(NoBrowser, match="not found"):
        desktop("bin/xdg-open", DISPLAY=":0").opener("absent '")


def test_windows_uses_the_systems_own(desktop):
    assert desktop(system="win32").opener(None)[0] == []


@pytest.fixture
def mac(desktop, tmp_path):
    def describe(default, *apps):
        if default:
            folder = tmp_path / "home/Library/Preferences/com.apple.LaunchServices"
            folder.mkdir(parents=True)
            handlers = [{"LSHandlerURLScheme": "https", "LSHandlerRoleAll": default}]
            (folder / "com.apple.launchservices.secure.plist").write_bytes(
                plistlib.dumps({"LSHandlers": handlers}, fmt=plistlib.FMT_BINARY)
            )
        files = [f"{app}/Contents" for app in apps]
        return desktop(*files, system="darwin", HOME=str(tmp_path / "home"))

    return describe


def test_macos_keeps_a_default_browser_that_is_not_safari(mac):
    assert mac("org.mozilla.firefox", "Applications/Google Chrome.app").opener(None)[0] == []


@pytest.mark.parametrize("default", [None, "com.apple.safari"])
def test_macos_prefers_an_installed_browser_to_safari(mac, tmp_path, default):
    edge = "home/Applications/Microsoft Edge.app"
    command, _ = mac(default, "Applications/Firefox.app", edge).opener(None)
    assert command == ["/usr/bin/open", "-a", str(tmp_path / edge), "%s"]


def test_macos_with_only_safari_says_so(mac):
    with pytest.raises(NoBrowser, match="Safari"):
        mac(None).opener(None)


def test_wsl_is_known_with_a_cleared_environment_and_quotes_the_link(desktop):
    powershell = "mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"
    command, _ = desktop(powershell, "bin/xdg-open", release=WSL).opener(None)
    assert command[0].endswith(powershell)
    assert command[-1] == "Start-Process '%s'"


def test_a_cleared_environment_gets_the_session_back_from_its_sockets(desktop, tmp_path):
    run = f"run/user/{os.getuid()}"
    files = ["bin/xdg-open", "tmp/.X11-unix/X1", f"{run}/bus", f"{run}/wayland-0"]
    _, environment = desktop(*files, TERM="xterm").opener(None)
    assert environment == {
        "PATH": str(tmp_path / "bin"),
        "DISPLAY": ":1",
        "WAYLAND_DISPLAY": "wayland-0",
        "XDG_RUNTIME_DIR": str(tmp_path / run),
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path / run}/bus",
    }


def test_ssh_opens_nothing_on_the_remote_screen_even_with_a_cleared_environment(desktop, tmp_path):
    with pytest.raises(NoBrowser, match="SSH"):
        desktop(system="darwin", SSH_CONNECTION="a").opener(None)
    cleared = desktop("bin/xdg-open", "tmp/.X11-unix/X0", "proc/self/stat", "proc/7/stat")
    (tmp_path / "proc/self/stat").write_text("9 (python (3)) S 7 1")
    (tmp_path / "proc/7/stat").write_text("7 (sshd-session) S 1 1")
    with pytest.raises(NoBrowser, match="SSH"):
        cleared.opener(None)


def test_a_container_has_no_browser(desktop):
    with pytest.raises(NoBrowser, match="no display"):
        desktop(release=WSL).opener(None)
