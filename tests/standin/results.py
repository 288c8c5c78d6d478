"""How the page writes its results."""

import json

import pydantic_core

from tests.standin.outputs import last_lines


def tool_result(value, switches):
    value = _reshaped(value, switches) if switches.renames or switches.extra_fields else value
    result = {"content": []}
    if switches.result_as != "structured":
        result["content"] = [{"type": "text", "text": stringify(value)}]
    if switches.result_as != "text":
        result["structuredContent"] = value
    return result


def _reshaped(record, switches):
    """A result, a cell or an output, as a later version of the page might write it."""
    reshaped = {"addedLater": {"status": "error"}} if switches.extra_fields else {}
    for key, value in record.items():
        if key in ("cells", "outputs"):
            value = [_reshaped(each, switches) for each in value]
        reshaped[switches.renames.get(key, key)] = value
    return reshaped


def written(outputs, switches):
    copies = [dict(output) for output in outputs]
    for output in copies:
        if (most := switches.most_lines) and "text" in output:
            notice = switches.truncation_notice
            output["text"] = last_lines(output["text"], most, notice=notice)
        if switches.bare_outputs:
            output.pop("metadata", None)
            output.pop("execution_count", None)
        if switches.text_as_lists and "text" in output:
            output["text"] = output["text"].splitlines(keepends=True)
        if switches.text_as_lists and "data" in output:
            output["data"] = {
                mime: value.splitlines(keepends=True) if mime.startswith("text/") else value
                for mime, value in output["data"].items()
            }
    return copies


def stringify(value):
    """As JavaScript's `JSON.stringify`: compact, raw non-ASCII, lone surrogates escaped."""
    try:
        return pydantic_core.to_json(value).decode()  # About as quick as a browser.
    except ValueError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace").decode()
