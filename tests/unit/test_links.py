from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp import COLAB
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.links import parse_link

DRIVE, GITHUB = "/drive/1aB_c-9", "/github/o/r/blob/main/d/n.ipynb"


@pytest.mark.parametrize(
    ("pasted", "opened"),
    [
        (f"{COLAB}{DRIVE}", DRIVE),
        ("Scratch", "/notebooks/empty.ipynb"),
        (f"  colab.research.google.com{DRIVE}?usp=sharing#scrollTo=x \n", DRIVE),
        (f"<HTTP://Colab.Google.com{DRIVE}/>", DRIVE),
        (f'"{COLAB}{DRIVE}?authuser=2"', f"{DRIVE}?authuser=2"),
        (f"{COLAB}{DRIVE}?hl=de&amp;authuser=a%40b.org", f"{DRIVE}?authuser=a%40b.org"),
        (f"{COLAB}{DRIVE}#mcpProxyToken=old&mcpProxyPort=1", DRIVE),
        (f"{COLAB}/notebook#fileId=1aB_c-9", DRIVE),
        (f"{COLAB}{GITHUB}", GITHUB),
        (f"{COLAB}/gist/o/abc/n.ipynb", "/gist/o/abc/n.ipynb"),
        (f"{COLAB}/notebooks/intro.ipynb", "/notebooks/intro.ipynb"),
        ("https://drive.google.com/file/d/1aB_c-9/view?usp=drive_link", DRIVE),
        ("drive.google.com/file/u/1/d/1aB_c-9/edit", f"{DRIVE}?authuser=1"),
        ("drive.google.com/open?id=1aB_c-9&resourcekey=0-k", f"{DRIVE}?resourcekey=0-k"),
        ("https://drive.google.com/uc?export=download&id=1aB_c-9", DRIVE),
        ("https://www.github.com/o/r/blob/main/d/n.ipynb?short_path=1#L3", GITHUB),
        ("raw.githubusercontent.com/o/r/refs/heads/main/d/n.ipynb", GITHUB),
        ("github.com/o/r/blob/main/my é.ipynb", "/github/o/r/blob/main/my%20%C3%A9.ipynb"),
        ("github.com/o/r/blob/main/C%23%27.ipynb", "/github/o/r/blob/main/C%23%27.ipynb"),
    ],
)
def test_a_link_as_people_paste_it_opens_on_colab(pasted, opened):
    assert parse_link(pasted).url == COLAB + opened
    assert parse_link(COLAB + opened).url == COLAB + opened


@pytest.mark.parametrize(
    "pasted",
    [
        f"https://example.org{DRIVE}",
        f"https://colab.research.google.com.example.org{DRIVE}",
        f"https://colab.research.google.com@example.org{DRIVE}",
        f"https://example.org\\@colab.research.google.com{DRIVE}",
        f"https://colab.research.google.com:444{DRIVE}",
        f"{COLAB}/github/../../x.ipynb",
        "https://example.org/n.ipynb",
        "example.org/n.ipynb",
        "javascript:alert(1)",
        "https://drive.google.com/drive/folders/1aB",
        "https://github.com/o/r/blob/main/train.py",
        COLAB,
        "http://[",
    ],
)
def test_anything_else_is_refused_with_the_forms_that_work(pasted):
    with pytest.raises(BridgeError, match=r"drive\.google\.com/file/d/ID"):
        parse_link(pasted)


@pytest.mark.parametrize(
    "path",
    ["n.ipynb", "./n.ipynb", "~/work/n.ipynb", "/a/n.ipynb", r"C:\a\n.ipynb", "file:///n.ipynb"],
)
def test_a_local_notebook_gets_its_own_advice(path):
    with pytest.raises(BridgeError, match="import_notebook"):
        parse_link(path)


BACKEND = f"{COLAB}/tun/m/gpu-t4-s-1a"


@pytest.mark.parametrize(
    ("ending", "query", "fragment"),
    [
        (f"?dbu=%2Ftun%2Fm%2Fgpu-t4-s-1a#datalabBackendUrl={BACKEND}", True, True),
        ("?hl=de&amp;dbu=/tun/m/gpu-t4-s-1a#scrollTo=x", True, False),
        (f"#scrollTo=x&datalabBackendUrl={quote(BACKEND, safe='')}", False, True),
        (f"#datalabBackendUrl={BACKEND}#mcpProxyToken=old&mcpProxyPort=9", False, True),
    ],
)
def test_a_links_machine_is_kept_for_the_browser_alone(ending, query, fragment):
    link = parse_link(COLAB + DRIVE + ending)
    assert link.pairing_url("T", 1) == (
        COLAB
        + DRIVE
        + "?dbu=%2Ftun%2Fm%2Fgpu-t4-s-1a" * query
        + "#mcpProxyToken=T&mcpProxyPort=1"
        + f"&datalabBackendUrl={BACKEND}" * fragment
    )
    assert "gpu-t4" not in link.url + repr(link)


@pytest.mark.parametrize(
    "place", ["https://example.org/tun/m/a", "//example.org/a", f"{COLAB}.example.org/a"]
)
def test_a_link_to_a_machine_outside_colab_is_refused_without_quoting_it(place):
    for field in ("?dbu=", "#datalabBackendUrl="):
        with pytest.raises(BridgeError, match="outside Colab") as refusal:
            parse_link(COLAB + DRIVE + field + place)
        assert "example" not in str(refusal.value)


_PIECES = st.sampled_from(
    [
        *(COLAB, "github.com", "drive.google.com", "/drive/", "/github/", "/o/r/blob/b/", "/open"),
        *(".ipynb", "?id=", "?authuser=", "#fileId=", "%23", "%2f", "..", *"/\\@#&:[]'\" \n"),
    ]
)


@given(st.lists(_PIECES | st.text(max_size=4), max_size=8).map("".join))
def test_whatever_is_pasted_the_token_goes_only_to_colab_in_the_fragment(pasted):
    for text in (
        pasted,
        f"github.com/o/r/blob/b/{pasted}.ipynb",
        f"{COLAB}{DRIVE}?authuser={pasted}",
    ):
        try:
            link = parse_link(text).pairing_url("T", 1)
        except BridgeError:
            continue
        url = urlsplit(link)
        assert f"{url.scheme}://{url.netloc}" == COLAB
        assert url.fragment == "mcpProxyToken=T&mcpProxyPort=1"
        assert link.isascii()
        assert not set(link) & set("'\" \\\n")
