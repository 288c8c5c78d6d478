"""From a link as people paste it to the Colab link that carries the token."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple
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
_ON_COLAB = rf"(?:https://{_COLAB_HOST})?/\w[^\s\\]*"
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


class Backend(NamedTuple):
    """The two fields by which a link attaches its page to a machine that already exists."""

    dbu: str | None
    address: str | None


@dataclass(frozen=True)
class NotebookLink:
    """A notebook on Colab. The origin is not a field: the token may go nowhere else."""

    path: str = SCRATCH_PATH
    account: str | None = None
    resource_key: str | None = None
    backend: Backend | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        """The notebook's address, without the machine's: only the browser needs that."""
        return self._url(None)

    @property
    def is_saved(self) -> bool:
        """Whether Colab saves changes to this notebook, which it does only in Drive."""
        return self.path.startswith("/drive/")

    def pairing_url(self, token: str, port: int) -> str:
        # The token goes in the fragment, which the browser doesn't send to any server.
        return self.full_url(f"mcpProxyToken={token}", f"mcpProxyPort={port}")

    def full_url(self, *fragment: str) -> str:
        """The notebook's address with the machine's, and with these fields in its fragment."""
        dbu, address = self.backend or (None, None)
        if address:
            # The page reads this address as it stands, without decoding it.
            fragment += (f"datalabBackendUrl={quote(address, safe=':/?=')}",)
        return self._url(dbu) + (f"#{'&'.join(fragment)}" if fragment else "")

    def or_account(self, account: str | None) -> "NotebookLink":
        return replace(self, account=self.account or account)

    def _url(self, dbu: str | None) -> str:
        fields = {"authuser": self.account, "resourcekey": self.resource_key, "dbu": dbu}
        query = urlencode({name: value for name, value in fields.items() if value})
        return COLAB + self.path + (f"?{query}" if query else "")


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
    fragment = dict(parse_qsl(url.fragment.replace("&amp;", "&").replace("#", "&")))
    if match := re.fullmatch(_ID_ELSEWHERE, place):
        file_id = fields.get("id") or fragment.get("fileId", "")
        user = f"/u/{match['user']}" if match["user"] else ""
        place = f"drive.google.com{user}/file/d/{file_id}"
    for pattern, template in _FORMS:
        if match := re.fullmatch(pattern, place):
            path = template.format_map(match.groupdict())
            if {".", ".."} & set(path.split("/")):
                return None
            account = fields.get("authuser") or match.groupdict().get("user")
            backend = _backend(fragment | fields)
            return NotebookLink(quote(path), account, fields.get("resourcekey"), backend)
    return None


def _backend(fields: dict[str, str]) -> Backend | None:
    backend = Backend(fields.get("dbu"), fields.get("datalabBackendUrl"))
    if not all(re.fullmatch(_ON_COLAB, place) for place in backend if place):
        raise BridgeError(
            "That link's dbu or datalabBackendUrl names a machine outside Colab, which would get "
            "all your code and files. Pass the link without them."
        )
    return backend if any(backend) else None
