"""A cell's nbformat records as clean text, and the part of it that is new."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.tools.render.bundles import SCRIPT_NOTE, texts_of
from colab_mcp.tools.render.overlap import WINDOW_LINES, resume
from colab_mcp.tools.render.pictures import Pictures, label
from colab_mcp.tools.render.terminal import climbs, redraws, render
from colab_mcp.tools.render.tracebacks import read_error
from colab_mcp.tools.render.widgets import bar_name, bars_note

_STREAMS = ("stdout", "stderr")
_GAP = f"[lines may be missing here: the tab keeps only a stream's last {WINDOW_LINES} lines]\n"


@dataclass(frozen=True, slots=True)
class Output:
    kind: str
    """The nbformat `output_type`."""
    text: str
    """All of it. Folds and cuts are made only when it is fitted into a result."""
    name: str = ""
    """A stream's name, or an exception's."""
    value: str = ""
    """An exception's message."""
    image: str | None = None
    number: int = 0
    """How many images come before this output."""
    offset: int = 0
    """Where `text` starts in the transcript."""

    def record(self) -> Json:
        if self.kind == "stream":
            return {"output_type": "stream", "name": self.name, "text": self.text}
        if self.kind == "error":
            fields = {"ename": self.name, "evalue": self.value, "traceback": [self.text]}
            return {"output_type": "error", **fields}
        return {"output_type": self.kind, "data": {"text/plain": self.text}}


def clean(records: Sequence[Json]) -> list[Output]:
    outputs: list[Output] = []
    offset = number = 0
    for output in _merge_streams(_read_all(records)):
        if output.text:
            outputs.append(replace(output, offset=offset, number=number))
            offset += len(output.text) + (not output.text.endswith("\n"))
            number += output.image is not None
    return outputs


def transcript(outputs: Sequence[Output]) -> str:
    """All the text, each output starting on a new line: what offsets count in."""
    ended = (o.text if o.text.endswith("\n") else o.text + "\n" for o in outputs[:-1])
    return "".join(ended) + (outputs[-1].text if outputs else "")


def unseen(outputs: Sequence[Output], shown: Sequence[Output]) -> list[Output]:
    """What `outputs` has that `shown` hadn't. Outputs can be rewritten as well as grow."""
    earlier = dict(_keyed(shown))
    fresh = [
        output
        for key, output in _keyed(outputs)
        if (old := earlier.get(key)) is None or (old.text, old.image) != (output.text, output.image)
    ]
    for name in _STREAMS:
        fresh += _unseen_of_stream(_pieces(outputs, name), _pieces(shown, name))
    return sorted(fresh, key=lambda output: output.offset)


def _pieces(outputs: Sequence[Output], name: str) -> list[Output]:
    return [output for output in outputs if output.kind == "stream" and output.name == name]


def _unseen_of_stream(pieces: list[Output], shown: list[Output]) -> Iterator[Output]:
    skip, after_gap = resume([piece.text for piece in pieces], [piece.text for piece in shown])
    for piece in pieces:
        if skip < len(piece.text):
            if after_gap:
                yield replace(piece, text=_GAP, offset=piece.offset + skip)
            yield replace(piece, text=piece.text[skip:], offset=piece.offset + skip)
            after_gap = False
        skip = max(skip - len(piece.text), 0)


def _read_all(records: Sequence[Json]) -> list[Output]:
    """A cell's widget bars become one line, where the first stood. So does a run of scripts."""
    outputs: list[Output] = []
    pictures, bars, bars_place = Pictures(), list[str](), 0
    follows_bar = False
    for stream_name, group in groupby(records, _stream_name):
        if stream_name:
            text = _stream_text(group)
            # tqdm may print an empty line as it closes a widget.
            outputs.append(
                Output("stream", text.lstrip("\n") if follows_bar else text, stream_name)
            )
            follows_bar = False
            continue
        for record in group:
            name = bar_name(record)
            follows_bar = name is not None
            if name is not None:
                bars_place = bars_place if bars else len(outputs)
                bars.append(name)
            elif (read := _read(record, pictures)) != outputs[-1:] or not _is_script(read):
                outputs += read
    if bars:
        outputs.insert(bars_place, Output("display_data", bars_note(bars)))
    return outputs


def _stream_name(record: Json) -> str:
    if record.get("output_type") != "stream":
        return ""
    return "stderr" if record.get("name") == "stderr" else "stdout"


def _stream_text(records: Iterator[Json]) -> str:
    """Joined in blocks, since one join of a million pieces would stall every other thread."""
    blocks = []
    while pieces := [joined(record.get("text")) for record in islice(records, 4096)]:
        blocks.append("".join(pieces))
    return "".join(blocks)


def _is_script(outputs: list[Output]) -> bool:
    return [output.text for output in outputs] == [SCRIPT_NOTE]


def _read(record: Json, pictures: Pictures) -> list[Output]:
    kind = record.get("output_type")
    if kind == "error":
        return [Output("error", *read_error(record))]
    kind = "execute_result" if kind == "execute_result" else "display_data"
    bundle = record.get("data")
    if not isinstance(bundle, dict):
        return [Output(kind, "[an output of unknown form, shown only in the tab]")]
    first = len(pictures.found)
    texts = texts_of(bundle, pictures)
    images = [
        Output(kind, label(index), image=data)
        for index, data in enumerate(pictures.found[first:], first)
    ]
    # A page that has nothing but pictures needs no text to say where they stand.
    labels = "".join("".join(image.text for image in images).split())
    return [
        *(Output(kind, text) for text in texts if not images or "".join(text.split()) != labels),
        *images,
    ]


def _merge_streams(outputs: list[Output]) -> Iterator[Output]:
    """Join neighbouring pieces of a stream, and those between which a bar is redrawn."""
    for name in _STREAMS:
        outputs = _gather_bars(outputs, name)
    for name, group in groupby(outputs, lambda o: o.name if o.kind == "stream" else ""):
        if name:
            yield Output("stream", render("".join(o.text for o in group)), name)
        else:
            yield from group


def _gather_bars(outputs: list[Output], name: str) -> list[Output]:
    """Bring together the pieces of a stream that holds a progress bar.

    Otherwise each print between two updates would strand a state of the bar. What follows a display
    stays behind it, unless it may redraw what came before.
    """
    pieces = _pieces(outputs, name)
    if len(pieces) < 2 or not redraws(whole := "".join(piece.text for piece in pieces)):
        return outputs
    ended_lines_stay = not climbs(whole)
    groups: list[list[Output]] = []
    gathering: list[Output] = []
    for output in outputs:
        if output.kind == "stream" and output.name == name:
            if not gathering:
                groups.append(gathering)
            gathering.append(output)
            continue
        groups.append([output])
        is_settled = ended_lines_stay and gathering and gathering[-1].text.endswith("\n")
        if is_settled and output.kind != "stream":
            gathering = []
    return [output for group in groups for output in group]


def _keyed(outputs: Sequence[Output]) -> Iterator[tuple[tuple[str, str, int], Output]]:
    counts: Counter[tuple[str, str]] = Counter()
    for output in outputs:
        if output.kind != "stream":
            counts[output.kind, output.name] += 1
            yield (output.kind, output.name, counts[output.kind, output.name]), output
