"""The page's controls, worked in Chromium as a reader would: by pointer, by keyboard, and on a phone."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from streamtree.report import words, write_report
from streamtree.sim import simulate, sweep

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need `chromium` on the PATH")

SITES = ("Quarry", "Weir", "Mill <b>", "Orchard", "Ridge", "Ford")
PROTOCOLS = ("central", "exact")
PHONE_PX = 390


@pytest.fixture(scope="module")
def result():
    """Sixty days at six sites in a line. One site's labels are noisy, one crashes, and a link fails."""
    random = np.random.default_rng(0)
    site = np.arange(3600) % len(SITES)
    level = random.random(len(site))
    is_wrong = random.random(len(site)) < np.where(site == SITES.index("Orchard"), 0.4, 0.05)
    table = {
        "day": (np.datetime64("2021-05-01") + np.arange(len(site)) // 60).astype(str).tolist(),
        "site": [SITES[index] for index in site],
        "level": level,
        "flood": np.where((level > 0.5) ^ is_wrong, "yes", "no").tolist(),
    }
    faults = [
        {"kind": "crash", "at": 4, "until": 8, "nodes": ["Ford"]},
        {"kind": "link", "at": 14, "until": 18, "links": [["Quarry", "Ridge"]]},
    ]
    settings = {"node": "site", "time": "day", "period": "2d", "topology": "line", "settle_periods": 3}
    return simulate(table, protocols=PROTOCOLS, faults=faults, **settings)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture(scope="module")
def address(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    write_report(result, path)
    return path.as_uri()


@pytest.fixture(scope="module", params=[1280, PHONE_PX])
def page(request, browser, address):
    errors = []
    page = browser.new_page(viewport={"width": request.param, "height": 800})
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    yield page
    page.close()
    assert not errors


def nodes_of(result, protocol, by):
    return [row for row in result.nodes.sort_by(by).to_pylist() if row["protocol"] == protocol]


def shown_rows(page):
    return [row.strip().split("\t") for row in page.locator(".nodes:visible tbody tr").all_inner_texts()]


def test_the_page_names_the_label_the_dates_and_the_worst_and_busiest_nodes(page, result):
    protocol = result.to_dict()["recommended"]
    worst = nodes_of(result, protocol, "accuracy")[0]
    busiest = nodes_of(result, protocol, "bytes")[-1]
    said = page.inner_text("#extremes")
    assert f"worst node is Orchard, {worst['accuracy']:.1%} accurate on its own rows" in said
    assert f"busiest is {busiest['node']}, which sent {words.size(busiest['bytes'])}" in said
    assert page.inner_text("#reading") == f"Orchard: {worst['accuracy']:.1%}"
    assert "predicting flood" in page.inner_text(".kicker")
    assert "from 2021-05-01 to 2021-06-28" in page.inner_text(".kicker")


def test_the_keyboard_reaches_the_tables_values_on_the_map(page, result):
    page.get_by_role("radio", name="central").check()
    page.get_by_role("radio", name="central").press("ArrowDown")
    page.get_by_role("radio", name="bytes sent so far").press("Space")
    page.press("#time", "End")
    page.press("#picker", "Home")
    for row in nodes_of(result, "exact", "node"):
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#reading") == f"{row['node']}: {words.size(row['bytes'])}"
    assert page.input_value("#nodes-protocol") == "exact"


def test_the_table_of_nodes_follows_the_protocol_and_sorts(page, result):
    page.select_option("#nodes-protocol", "central")
    heading = page.locator(".nodes:visible").get_by_role("button", name="sent")
    heading.press("Enter")
    expected = [
        (row["node"], f"{row['accuracy']:.1%}", words.size(row["bytes"]))
        for row in nodes_of(result, "central", "bytes")
    ]
    assert [(name, accuracy, sent) for name, accuracy, *_, sent, _ in shown_rows(page)] == expected
    heading.click()
    assert [name for name, *_ in shown_rows(page)] == [name for name, *_ in reversed(expected)]


def test_the_slider_replays_the_faults_and_a_saved_map_says_what_it_shows(page):
    def shapes(name):
        return page.get_attribute(name, "d").count("M")

    page.select_option("#nodes-protocol", "exact")
    page.get_by_role("radio", name="bytes sent so far").check()
    for period, strokes, rings in (2, 0, 0), (15, 0, 2), (5, 2, 0):
        page.fill("#time", str(period))
        assert (shapes("#crosses"), shapes("#rings")) == (strokes, rings)
    page.locator("#nodes circle", has_text="Ford").click()
    assert page.inner_text("#reading") == "Ford: down"

    with page.expect_download() as download:
        page.locator("[data-name=network] button").press("Enter")
    texts = {element.text for element in ElementTree.parse(download.value.path()).iterfind(".//{*}text")}
    assert {"exact, period 5, 2021-05-11", "bytes sent so far", "10 kB", *SITES} <= texts


def test_names_can_be_read_and_only_tables_and_pictures_scroll(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator("#names text").first.bounding_box()["height"] >= 10
    table = page.locator(".scroll").first
    table.evaluate("box => box.scrollLeft = box.scrollWidth")
    assert table.locator("tr.chosen th").bounding_box()["x"] >= 0


def test_a_tapped_nodes_value_is_in_view(page):
    for site in SITES[0], SITES[-2]:
        page.locator("#nodes circle", has_text=site).click()
        box = page.locator("#reading").bounding_box()
        assert page.inner_text("#reading").startswith(site)
        assert box["x"] >= 0 and 0 <= box["y"] <= page.viewport_size["height"] - box["height"]


def test_any_protocols_tree_can_be_opened(page):
    for protocol in PROTOCOLS:
        section = page.locator(f"[data-tree-of={protocol}]")
        if section.get_attribute("open") is None:
            section.locator("summary").first.click()
        assert section.locator("svg text", has_text="level").first.is_visible()


# Whole pages of unusual runs. Each function returns a result, and what its page must say.


def tiny(source="sea", **settings):
    usual = {"rows": 1200, "period": 100, "nodes": 4, "protocols": ["exact"], "settle_periods": 4}
    return simulate(source, **usual | settings)


def restarts(_):
    crashes = [{"kind": "crash", "at": at, "until": at + 1, "nodes": [at % 4]} for at in range(1, 9, 2)]
    return tiny(faults=crashes), ["In period 2, node 1 restarted.", "has 2 more", "network healed"]


def cut_links(_):
    split = {"kind": "partition", "at": 1, "nodes": [0, 1]}
    result = tiny(
        "agrawal", rows=4000, topology="line", faults=[split], tree={"grace_period": 50, "tau": 0.3}
    )
    return result, ["the network split in two, at nodes 1, 2", "did not heal", "2 different models"]


def real_radio(_):
    radio = {"preset": "802.15.4", "batteries": [{"nodes": [2], "j": 0.2}]}
    return tiny(radio=radio, topology="star"), ["1 battery ran out: node 2 in period", "Energy and lifetime"]


def long_names(_):
    sites = ["Llanfairpwllgwyngyll" * 10, "Upper reservoir " * 12, "Coffs Harbour", "NorfolkIsland"]
    level = np.random.default_rng(0).random(1200)
    table = {
        "site": sites * 300,
        "depth_" * 30: level,
        "flood_" * 30: np.where(level > 0.5, "wet" * 50, "dry"),
    }
    crash = {"kind": "crash", "at": 5, "nodes": sites[:1]}
    return tiny(table, node="site", nodes=None, topology="complete", faults=[crash]), [
        "Llanfairpwll",
        "crashed",
    ]


def thousand_nodes(_):
    return tiny(rows=4000, period=1000, nodes=1000, topology="grid", protocols=["local"]), ["1,000 nodes"]


def warm_up(_):
    return tiny(score_from=300), ["The scores leave out the first 300 rows"]


def forest(_):
    return tiny(model="forest"), ["The trees"]


def sweep_with_a_failed_run(folder):
    grid = {"seeds": 2, "topology": ["ring", "no such shape"]}
    scenario = {"rows": 3000, "nodes": 4, "sharing": "label-skew", "skew": 1, "protocols": ["local", "exact"]}
    said = ["2 runs failed", "on the network's rows", "must also predict others' rows, exact does better"]
    return sweep(scenario | {"sweep": grid}, folder / "runs", n_jobs=1), said


# Lists the words in tables that are broken over two lines, though they are short.
BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  for (let text; (text = walker.nextNode()); ) {
    if (!text.parentElement.closest("table")) continue;
    for (const word of text.data.matchAll(/\\b[A-Za-z]{2,16}\\b/g)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.mark.parametrize(
    "make",
    [restarts, cut_links, real_radio, long_names, thousand_nodes, warm_up, forest, sweep_with_a_failed_run],
)
def test_an_unusual_runs_page_works_on_a_phone(browser, make, tmp_path):
    result, phrases = make(tmp_path)
    write_report(result, tmp_path / "report.html")
    errors = []
    with browser.new_page(viewport={"width": PHONE_PX, "height": 800}) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())
        for radio in page.get_by_role("radio").all():
            radio.dispatch_event("click")
        text = page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_PX
        assert page.evaluate(BROKEN_WORDS) == []
    assert not errors
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert not re.search(r"\b(nan|None|undefined|inf)\b", text)


def test_no_table_scrolls_on_a_laptop_with_costs_and_every_protocol(browser, tmp_path):
    settings = {"labelled_nodes": [0, 2], "tree": {"class_weight": "balanced"}, "settle_periods": 2}
    write_report(simulate("agrawal", rows=3000, nodes=4, **settings), tmp_path / "report.html")
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        hidden = page.locator(".scroll").evaluate_all("all => all.map(t => t.scrollWidth - t.clientWidth)")
    assert set(hidden) == {0}
