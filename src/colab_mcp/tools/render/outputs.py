"""A cell's nbformat records as clean text, and the part of it that is new."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.tools.render.bundles import image_in, text_of
from colab_mcp.tools.render.overlap import WINDOW_LINES, resume
from colab_mcp.tools.render.terminal import redraws, render

_STREAMS = ("stdout", "stderr")
_GAP = f"[lines may be missing here: the tab keeps only a stream's last {WINDOW_LINES} lines]\n"


@dataclass(frozen=True, slots=True)
class Output:
    kind: str
    """The nbformat `output_type`."""
    text: str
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
    for output in _merge_streams([_read(record) for record in records]):
        text = f"[image {number + 1}]" if output.image else output.text
        if text:
            outputs.append(replace(output, text=text, offset=offset, number=number))
            offset += len(text) + (not text.endswith("\n"))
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


def _read(record: Json) -> Output:
    kind = record.get("output_type")
    if kind == "stream":
        name = "stderr" if record.get("name") == "stderr" else "stdout"
        return Output("stream", joined(record.get("text")), name)
    if kind == "error":
        name, value = render(joined(record.get("ename"))), render(joined(record.get("evalue")))
        frames = record.get("traceback")
        text = render("\n".join(map(str, frames)) if isinstance(frames, list) else joined(frames))
        # IPython opens a traceback with a rule of dashes.
        text = text.lstrip("-\n")
        if not text or name not in text:
            text = f"{text}\n{name}: {value}".lstrip("\n")
        return Output("error", text, name, value)
    kind = "execute_result" if kind == "execute_result" else "display_data"
    bundle = record.get("data")
    if not isinstance(bundle, dict):
        return Output(kind, "[an output of unknown form, shown only in the tab]")
    image = image_in(bundle)
    return Output(kind, "" if image else text_of(bundle), image=image)


def _merge_streams(outputs: list[Output]) -> Iterator[Output]:
    """Join neighbouring pieces of a stream.

    A stream that holds a progress bar is joined whole, where it starts, or each print between
    two updates would strand a state of the bar.
    """
    for name in _STREAMS:
        places = [i for i, o in enumerate(outputs) if o.kind == "stream" and o.name == name]
        if len(places) > 1 and redraws(whole := "".join(outputs[i].text for i in places)):
            outputs[places[0]] = Output("stream", whole, name)
            rest = set(places[1:])
            outputs = [o for i, o in enumerate(outputs) if i not in rest]
    for name, group in groupby(outputs, lambda o: o.name if o.kind == "stream" else ""):
        if name:
            yield Output("stream", render("".join(o.text for o in group)), name)
        else:
            yield from group


def _keyed(outputs: Sequence[Output]) -> Iterator[tuple[tuple[str, str, int], Output]]:
    counts: Counter[tuple[str, str]] = Counter()
    for output in outputs:
        if output.kind != "stream":
            counts[output.kind, output.name] += 1
            yield (output.kind, output.name, counts[output.kind, output.name]), output
