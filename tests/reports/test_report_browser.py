"""Each kind of page in headless Chromium, at desktop and phone widths, light and dark."""

import html
import json
import re
import shutil
import subprocess

import pytest
from sample_reports import COMMANDS, MARKUP, sample, with_many_tensors, with_prefix

from gradsan.reports.report import Report

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

PAGES = {command: sample(command) for command in COMMANDS}
PAGES |= {"hostile": with_prefix(sample("check"), MARKUP), "large": with_many_tensors(5000)}
VIEWS = {"desktop": (1200, "light"), "phone": (360, "dark")}

# A frame gives a page any width and colour scheme, so that one browser serves for all of them.
PROBE = """
function probe(frame) {
  const page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const style = frame.contentWindow.getComputedStyle(page.body);
  const brightness = colour => Number(colour.match(/\\d+/g)[1]);
  all("details").forEach(details => { details.open = true; });
  return {
    heading: page.querySelector("h1").innerText,
    first: page.querySelector("h2").innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    contrast: brightness(style.color) - brightness(style.backgroundColor),
    drawings: all("svg[role=img]").filter(svg => box(svg).width > 150).length,
    clipped: all(".plot text").filter(t => box(t).left < 0 || box(t).right > frame.width).length,
    dots: all(".plot circle").length,
    names: all(".plot .name").map(name => name.textContent),
    bands: all(".band").filter(band => box(band).height > 0).length,
    rows: all("tbody tr").length,
    name: page.querySelector("td.name")?.textContent,
    active: all("[src], link, [onerror], script:not([type='application/json'])").length,
    loads: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}
onload = () => {
  const frames = [...document.querySelectorAll("iframe")];
  document.body.textContent = JSON.stringify(Object.fromEntries(frames.map(f => [f.id, probe(f)])));
};
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    frames = ""
    for name, data in PAGES.items():
        Report._from_dict(data).save(folder / f"{name}.html")
        for view, (width, scheme) in VIEWS.items():
            frames += f'<iframe id="{name}-{view}" src="{name}.html" width="{width}" '
            frames += f'style="color-scheme:{scheme}"></iframe>'
    (folder / "frames.html").write_text(f"<!DOCTYPE html><script>{PROBE}</script>{frames}")
    options = [
        "--headless",
        "--no-sandbox",  # Chromium refuses to start as root, as in containers, without this.
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
    ]
    command = [CHROMIUM, *options, (folder / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300)
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom.stdout, re.S)[1]))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_and_stands_alone(seen, name, view):
    page = seen[f"{name}-{view}"]
    assert page["heading"].startswith("FAULT ")
    assert [page[key] for key in ("overflow", "clipped", "active", "loads")] == [0, 0, 0, 0]
    assert page["contrast"] > 150 if VIEWS[view][1] == "dark" else page["contrast"] < -150


@pytest.mark.parametrize("view", VIEWS)
def test_the_cause_leads_and_charts_name_their_tensors(seen, view):
    drawings = {"check": 2, "run": 2, "fix": 2, "converge": 1, "diff": 1}
    assert {name: seen[f"{name}-{view}"]["drawings"] for name in drawings} == drawings
    assert seen[f"converge-{view}"]["bands"] == 3
    assert seen[f"check-{view}"]["first"].startswith("Split rounding at")
    assert "head.conv.weight" in seen[f"check-{view}"]["names"]
    assert seen[f"large-{view}"]["names"][0] == "layer5000.w"


def test_every_one_of_5000_tensors_is_there(seen):
    assert seen["large-phone"]["dots"] == 5000
    assert seen["large-phone"]["rows"] > 5000


def test_a_hostile_name_is_shown_as_text(seen):
    assert seen["hostile-desktop"]["name"] == f"{MARKUP}head.conv.weight"
