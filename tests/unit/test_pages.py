"""HTML, widgets and Colab's own notices."""

import pytest

from colab_mcp.domain.cells import stream
from tests.unit.showing import bundle, page, seen


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<table><tr><th></th><th>a<th>b<tr><td>0<td><td>2<tr><td>1<td>3<td>",
            "\ta\tb\n0\t\t2\n1\t3\t",
        ),
        (
            "<table><caption>Sizes</caption><tr><th rowspan=2>k<th colspan=2>v<th>n"
            "<tr><td>1<td>2<td>3</table>after",
            "Sizes\nk\tv\t\tn\n\t1\t2\t3\nafter",
        ),
        ("<table><tr><td><p>a</p><p>b</p></td><td>\n c\n</td></tr></table>", "a / b\tc"),
        ("<table><tr><td><table><tr><td>a<td>b</table><td>c</table>", "a | b\tc"),
        ("<ol start=9><li>a<ul><li><p>b</p></ul><li>c</ol><p>d", "9. a\n  - b\n10. c\nd"),
        ("<pre>\n  if a:\n\n      <b>b</b>  # c</pre>d   e", "  if a:\n\n      b  # c\nd e"),
        ('<div style="white-space: pre-wrap">a\n  b</div>', "a\n  b"),
        ("10<sup>3</sup> <del>old</del> R&D", "10^3 ~~old~~ R&D"),
        (
            '<div style="display:none"><div>a</div>b</div><svg><text>c</text></svg>',
            "[svg: shown only in the tab]",
        ),
        (
            '<a href="https://a.test/1">run</a> <a href="https://b.test">https://b.test</a>',
            "run (https://a.test/1) https://b.test",
        ),
        (
            '<iframe src="https://a.test">old browser</iframe>',
            "[iframe: shown only in the tab, https://a.test]",
        ),
        (
            '<audio><source src="data:audio/wav;base64,AAAA">No support</audio>',
            "[audio: shown only in the tab]",
        ),
        (
            '<span style="color:#565656">Make this Notebook Trusted to load map: File -> Trust '
            'Notebook</span><iframe srcdoc="a map"></iframe>',
            "[iframe: shown only in the tab]",
        ),
        ("<progress value='3' max='7'>3</progress>", "[progress 3/7]"),
        (
            '<input type="file"><output>Please rerun</output>',
            "[a file picker, for the user in the tab]",
        ),
        ("<script>let a = '<p>b</p>'</script>", "[a script, which runs only in the tab]"),
    ],
)
def test_html_keeps_the_layout_that_carries_meaning(html, text):
    assert seen(page(html)) == text


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda: "<table><tr><td>" * 1000, "too complex to read"),
        (lambda: "<table><tr>" + "<td colspan=9999 rowspan=9999>" * 1000, "too complex to read"),
        (lambda: f"&#{'9' * 9000};", "too complex to read"),
        (lambda: "<p>" + "words " * 100_000, "the rest is shown only in the tab"),
        (lambda: f"<img src='data:image/png;base64,{'A' * 33_000_000}'>", "a page of over 32 MB"),
    ],
)
def test_a_huge_or_deeply_nested_page_gets_a_note(make, note):
    assert note in seen(page(make()))


def test_markdown_loses_the_base64_of_a_file_that_is_no_picture():
    text = seen(bundle({"text/markdown": "[get it](data:text/csv;base64,YSxi) now"}))
    assert text == "[get it]([an embedded file, shown only in the tab]) now"


def test_scripts_in_a_row_get_one_note():
    script = bundle({"application/javascript": "a()", "text/plain": "<IPython.core.Javascript>"})
    assert seen(script, script, script) == "[a script, which runs only in the tab]"


def test_a_cells_widget_bars_become_one_line_that_claims_no_progress():
    first_states = [
        "config.json:   0%|          | 0.00/570 [00:00<?, ?B/s]",
        "  0%|          | 0/3 [00:00<?, ?it/s]",
        "Validating: 0it [00:00, ?it/s]",
        "HBox(children=(FloatProgress(value=0.0, description='Old', max=5.0, style=Progr…",
        "config.json:   0%|          | 0.00/570 [00:00<?, ?B/s]",
    ]
    records = []
    for n, state in enumerate(first_states):
        widget = bundle({"application/vnd.jupyter.widget-view+json": {}, "text/plain": state})
        records += [widget, stream("\n"), stream(f"{n}\n")]
    assert seen(*records) == (
        "[5 progress bars, whose progress shows only in the tab: config.json, Validating, Old]"
        "0\n1\n2\n3\n4\n"
    )


def test_a_form_that_holds_a_bar_is_not_taken_for_one():
    state = "VBox(children=(IntProgress(value=0), Button(description='Start')))"
    widget = bundle({"application/vnd.jupyter.widget-view+json": {}, "text/plain": state})
    assert seen(widget) == f"[a widget, shown only in the tab; its first state was: {state}]"


def test_pips_warning_names_the_packages_and_the_way_out():
    warning = {"pip_warning": {"packages": ["numpy", "PIL"]}, "id": "1"}
    text = seen(bundle({"application/vnd.colab-display-data+json": warning}))
    assert "numpy, PIL" in text
    assert "restart_kernel" in text
