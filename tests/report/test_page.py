import base64
import io
from math import inf, nan

import numpy as np
import pytest
from PIL import Image

from eivppl.report import page
from eivppl.report.figures import embed, figure_style, new_axes
from eivppl.report.page import (
    Bullets,
    Cell,
    Code,
    Details,
    Heading,
    Page,
    Paragraph,
    Section,
    Table,
)


def test_text_in_every_kind_of_block_is_escaped():
    text = '<b>"&'
    table = Table([text], [[text], [Cell(text, link=text)]], text)
    blocks = [Heading(text), Paragraph(text), Bullets([text]), Code(text), Details(text, [table])]
    html = Page(text, text, [Section(text, blocks), Section("Empty", [])]).html()
    assert "<b>" not in html
    assert html.count("&lt;b&gt;&#34;&amp;") == 14
    assert "Empty" not in html


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (2.13049, 0.0962, "2.130 ± 0.096"),
        (-12345.6, 234.0, "−12,350 ± 230"),
        (-0.0001, 0.2, "0.00 ± 0.20"),
        (1.23456e-12, 2.1e-15, "1.2346e−12 ± 2.1e−15"),
        (1_700_000_000.123, 0.5, "1,700,000,000.12 ± 0.50"),
        (1.5, nan, "1.5000"),
        (1.5, inf, "1.5000"),
    ],
)
def test_an_estimate_has_the_digits_that_its_error_supports(value, error, text):
    assert page.plus_minus(value, error) == text


def test_a_table_as_text_is_aligned():
    table = Table(["Method", "a"], [["odr", "1.25"], ["a long name", Cell("Failed")]])
    assert table.text().splitlines() == [
        "Method            a",
        "odr            1.25",
        "a long name  Failed",
    ]


def test_a_pale_band_and_the_background_keep_their_colours():
    with figure_style():
        axes = new_axes()
        axes.axhspan(0, 1, color="#f4f4f6")
        axes.plot(np.random.default_rng(0).random((200, 8)))
        source = embed(axes, "noise").source
    bitmap = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("RGB")
    commonest = [colour for _, colour in sorted(bitmap.getcolors(), reverse=True)[:10]]
    assert {(255, 255, 255), (0xF4, 0xF4, 0xF6)} <= set(commonest)
