import pytest

from colab_mcp.adapters.local.default_workspace import choose_workspace


@pytest.fixture
def start_in(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path / "Windows"))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "Program Files"))
    (tmp_path / "opt/editor/resources").mkdir(parents=True)
    (tmp_path / "opt/editor/resources/app.asar").touch()

    def start(name):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name

    return start


@pytest.mark.parametrize(
    "name",
    [
        "home/project",
        "opt/project",
        "Windows projects",
        "home/AppData/Local/Temp/try",
        "home/Library/CloudStorage/Drive/project",
    ],
)
def test_the_default_is_the_working_folder(start_in, name):
    folder = start_in(name)
    assert choose_workspace(None) == folder


@pytest.mark.parametrize(
    "name",
    [
        "/",
        ".",
        "home",
        "/usr/bin",
        "Windows/System32",
        "Program Files/Editor",
        "home/AppData/Local/AnthropicClaude/app-1.0",
        "home/Library/Application Support/Claude",
        "opt/editor",
    ],
)
def test_a_root_home_system_or_install_folder_is_used_only_if_named(start_in, tmp_path, name):
    folder = start_in(name)
    assert choose_workspace(None) == tmp_path / "home/colab-mcp"
    assert choose_workspace(folder) == folder
