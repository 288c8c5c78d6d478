"""From a link as people paste it to the Colab link that carries the token."""

import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from colab_mcp.domain.errors import BridgeError

COLAB = "https://colab.research.google.com"
COLAB_ALT_DOMAIN = "https://colab.google.com"
SCRATCH_PATH = "/notebooks/empty.ipynb"

_ID = r"(?P<id>[A-Za-z0-9_-]+)"
_USER = r"(?:/u/(?P<user>[0-9]+))?"
_REPO = r"(?P<repo>[^/]+/[^/]+)"
_FILE = r"(?:refs/(?:heads|tags)/)?(?P<file>[^/]+/.+\.ipynb)"
_COLAB_HOST = r"colab\.(?:research\.)?google\.com"
# What a host and path look like, and the path on Colab that they stand for.
_FORMS = [
    (rf"{_COLAB_HOST}{_USER}/drive/{_ID}", "/drive/{id}"),
    (rf"{_COLAB_HOST}{_USER}/(?P<path>(?:github|gist|notebooks)/.+\.ipynb)", "/{path}"),
    (rf"drive\.google\.com{_USER}/file/d/{_ID}(?:/\w+)?", "/drive/{id}"),
    (rf"drive\.google\.com/file{_USER}/d/{_ID}(?:/\w+)?", "/drive/{id}"),
    (rf"github\.com/{_REPO}/(?:blob|raw)/{_FILE}", "/github/{repo}/blob/{file}"),
    (rf"raw\.githubusercontent\.com/{_REPO}/{_FILE}", "/github/{repo}/blob/{file}"),
]
# Forms that keep the Drive id in the query or the fragment.
_ID_ELSEWHERE = rf"drive\.google\.com{_USER}/(?:open|uc)|{_COLAB_HOST}(?:/notebook)?"

_WORKING_FORMS = (
    "These forms work: colab.research.google.com/drive/ID, "
    "colab.research.google.com/github/OWNER/REPO/blob/BRANCH/NAME.ipynb, "
    "drive.google.com/file/d/ID/view, github.com/OWNER/REPO/blob/BRANCH/NAME.ipynb, "
    'and the word "scratch".'
)


@dataclass(frozen=True)
class NotebookLink:
    """A notebook on Colab. The origin is not a field: the token may go nowhere else."""

    path: str = SCRATCH_PATH
    account: str | None = None
    resource_key: str | None = None

    @property
    def url(self) -> str:
        fields = {"authuser": self.account, "resourcekey": self.resource_key}
        query = urlencode({name: value for name, value in fields.items() if value})
        return COLAB + self.path + (f"?{query}" if query else "")

    def pairing_url(self, token: str, port: int) -> str:
        # The token goes in the fragment, which the browser doesn't send to any server.
        return f"{self.url}#mcpProxyToken={token}&mcpProxyPort={port}"

    def or_account(self, account: str | None) -> "NotebookLink":
        return replace(self, account=self.account or account)


def parse_link(pasted: str) -> NotebookLink:
    """Read a pasted link. A refusal never quotes it, since an old pairing link holds a token."""
    text = pasted.strip("<>\"'` \t\r\n\xa0\u200b\ufeff")
    link = NotebookLink() if text.lower() == "scratch" else _recognize(text)
    if link:
        return link
    first = re.split(r"[/\\]", text)[0]
    on_the_web = re.fullmatch(r"(?i)https?:|[\w-]+(\.[\w-]+)*\.(?!ipynb)[a-z]{2,}(:\d+)?", first)
    if text.lower().endswith(".ipynb") and not on_the_web:
        raise BridgeError(
            "That is a local file, and Colab opens only notebooks in Drive or on GitHub. Connect "
            "with no notebookUrl and call import_notebook, or upload the file to Drive "
            "(in Colab: File > Upload notebook) and pass that link."
        )
    raise BridgeError(f"That is not a link to a notebook that Colab can open. {_WORKING_FORMS}")


def _recognize(text: str) -> NotebookLink | None:
    try:
        url = urlsplit("//" + re.sub(r"(?i)^(https?:)?//", "", text))
    except ValueError:
        return None
    place = url.netloc.lower().removeprefix("www.") + unquote(url.path).rstrip("/")
    fields = dict(parse_qsl(url.query.replace("&amp;", "&")))
    if match := re.fullmatch(_ID_ELSEWHERE, place):
        file_id = fields.get("id") or dict(parse_qsl(url.fragment)).get("fileId", "")
        user = f"/u/{match['user']}" if match["user"] else ""
        place = f"drive.google.com{user}/file/d/{file_id}"
    for pattern, template in _FORMS:
        if match := re.fullmatch(pattern, place):
            path = template.format_map(match.groupdict())
            if {".", ".."} & set(path.split("/")):
                return None
            account = fields.get("authuser") or match.groupdict().get("user")
            return NotebookLink(quote(path), account, fields.get("resourcekey"))
    return None
