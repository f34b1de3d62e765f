import numpy as np
import pytest

import eivppl as ev

MARKUP = "<script>"
OTHER = '"><img src=stray.png> $x^$'

# For each image: whether it decoded and is laid out, and how many colours it has.
IMAGES = """() => [...document.images].map(image => {
    const canvas = new OffscreenCanvas(image.naturalWidth || 1, image.naturalHeight || 1);
    const context = canvas.getContext("2d");
    if (image.naturalWidth) context.drawImage(image, 0, 0);
    const pixels = context.getImageData(0, 0, canvas.width, canvas.height).data;
    const colours = new Set(new Uint32Array(pixels.buffer)).size;
    return {width: image.clientWidth, alt: image.alt, colours};
})"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    rng = np.random.default_rng(0)
    true = rng.uniform(0, 4, 60)
    data = {MARKUP: rng.normal(true, 0.3), OTHER: rng.normal(1 + 2 * true, 0.3)}
    problem = ev.Problem(f"`{OTHER}` ~ a + b*`{MARKUP}`", data, sx=0.3, sy=0.3)
    path = tmp_path_factory.mktemp("report") / "report.html"
    ev.compare(problem, ["naive", "odr", "sem", "quadrature"], seed=1).to_html(path)
    return path


@pytest.mark.parametrize("width", [1200, 380])
def test_the_report_is_self_contained_and_shows_names_as_text(open_report, report, width):
    page, requests = open_report(report, width)
    assert requests == []
    images = page.evaluate(IMAGES)
    assert len(images) >= 15
    assert all(i["width"] > 250 and i["colours"] > 20 and i["alt"] for i in images), images
    assert page.locator("script").count() == 0
    assert MARKUP in page.inner_text("h1")
    assert OTHER in page.inner_text("h1")
    assert f"noise in {MARKUP}" in page.inner_text("ul.lead")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_browser_would_notice_a_request(open_report, tmp_path):
    path = tmp_path / "leaky.html"
    path.write_text('<img src="stray.png">')
    page, requests = open_report(path)
    assert requests == [(tmp_path / "stray.png").as_uri()]
    assert page.evaluate(IMAGES)[0]["colours"] == 1
