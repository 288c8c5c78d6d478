"""A cell's pictures, including those that Markdown and HTML embed as `data:` addresses."""

import re

PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp")
_MOST_ADDRESSES = 1000
# Base64 may be wrapped in lines or percent-encoded.
_ADDRESS = re.compile(
    r"data:([\w.+/-]{0,80})(?:;[\w=.-]{1,40}){0,3};base64,\s{0,9}"
    r"([A-Za-z0-9+/=%]*+(?:\r?\n[A-Za-z0-9+/=%]++(?![^\r\n\"')]))*+)"
)
_STUB = r"data:#(\d{1,4})#"
_IN_MARKDOWN = re.compile(
    rf"!\[([^\[\]\n]{{0,200}})\]\(\s?{_STUB}[^()]{{0,200}}\)"
    rf"|<img\s[^<>]{{0,400}}?{_STUB}[^<>]{{0,400}}>|{_STUB}"
)


class Pictures:
    """The base64 of each picture, in the order that numbers them."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, data: str) -> str:
        """Returns the words that stand for the picture in a text."""
        self.found.append(data)
        return label(len(self.found) - 1)


def label(index: int) -> str:
    return f"[image {index + 1}]"


class Embedded:
    """A text in which each data address has become a short stub, so that it is quick to parse."""

    def __init__(self, text: str, pictures: Pictures) -> None:
        self._pictures = pictures
        self._addresses: list[re.Match[str]] = []
        self.text = _ADDRESS.sub(self._stub, text, _MOST_ADDRESSES)

    def picture(self, address: str) -> str | None:
        """The label of the picture behind a stub, which then counts as one of the cell's."""
        stub = re.match(_STUB, address.strip())
        if not stub or int(stub[1]) >= len(self._addresses):
            return None
        kind, data = self._addresses[int(stub[1])].groups()
        if not data or kind.lower() not in (*PICTURE_TYPES, "image/jpg", "image", ""):
            return None
        # `urllib.parse.unquote` would take a hundred times the address's size in memory.
        for character in "+/=\n\r" if "%" in data else "":
            code = f"%{ord(character):02X}"
            data = data.replace(code, character).replace(code.lower(), character)
        return self._pictures.add(data)

    def as_markdown(self) -> str:
        def describe(match: re.Match[str]) -> str:
            picture = self.picture(f"data:#{match[2] or match[3] or match[4]}#")
            caption = f" {match[1]}" if match[1] else ""
            return (picture or "[an embedded file, shown only in the tab]") + caption

        return _IN_MARKDOWN.sub(describe, self.text, _MOST_ADDRESSES)

    def _stub(self, address: re.Match[str]) -> str:
        self._addresses.append(address)
        return f"data:#{len(self._addresses) - 1}#"
