"""The page's controls, worked in Chromium as a reader would: by pointer, by keyboard, and on a phone."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from streamtree.report import words, write_report
from streamtree.sim import simulate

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
    busiest = nodes_of(result, protocol, "energy_j")[-1]
    said = page.inner_text("#extremes")
    assert f"worst node is Orchard, {worst['accuracy']:.1%} accurate on its own rows" in said
    assert f"busiest is {busiest['node']}, which spent {words.joules(busiest['energy_j'])}" in said
    assert page.inner_text("#reading") == f"Orchard: {worst['accuracy']:.1%}"
    assert "predicting flood" in page.inner_text(".kicker")
    assert "from 2021-05-01 to 2021-06-28" in page.inner_text(".kicker")


def test_the_keyboard_reaches_the_tables_values_on_the_map(page, result):
    page.get_by_role("radio", name="central").check()
    page.get_by_role("radio", name="central").press("ArrowDown")
    page.get_by_role("radio", name="energy spent so far").press("Space")
    page.press("#time", "End")
    page.press("#picker", "Home")
    for row in nodes_of(result, "exact", "node"):
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#reading") == f"{row['node']}: {words.joules(row['energy_j'])}"
    assert page.input_value("#nodes-protocol") == "exact"


def test_the_table_of_nodes_follows_the_protocol_and_sorts(page, result):
    page.select_option("#nodes-protocol", "central")
    heading = page.locator(".nodes:visible").get_by_role("button", name="energy")
    heading.press("Enter")
    expected = [
        (row["node"], f"{row['accuracy']:.1%}", words.joules(row["energy_j"]))
        for row in nodes_of(result, "central", "energy_j")
    ]
    assert [(name, accuracy, energy) for name, accuracy, *_, energy, _ in shown_rows(page)] == expected
    heading.click()
    assert [name for name, *_ in shown_rows(page)] == [name for name, *_ in reversed(expected)]


def test_the_slider_replays_the_faults_and_a_saved_map_says_what_it_shows(page):
    def shapes(name):
        return page.get_attribute(name, "d").count("M")

    page.select_option("#nodes-protocol", "exact")
    page.get_by_role("radio", name="energy spent so far").check()
    for period, strokes, rings in (2, 0, 0), (15, 0, 2), (5, 2, 0):
        page.fill("#time", str(period))
        assert (shapes("#crosses"), shapes("#rings")) == (strokes, rings)
    page.locator("#nodes circle", has_text="Ford").click()
    assert page.inner_text("#reading") == "Ford: down"

    with page.expect_download() as download:
        page.locator("[data-name=network] button").press("Enter")
    texts = {element.text for element in ElementTree.parse(download.value.path()).iterfind(".//{*}text")}
    assert {"exact, period 5, 2021-05-11", "energy spent so far", "10 mJ", *SITES} <= texts


def test_names_can_be_read_and_only_tables_and_pictures_scroll(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator("#names text").first.bounding_box()["height"] >= 10
    table = page.locator(".scroll").first
    table.evaluate("box => box.scrollLeft = box.scrollWidth")
    assert table.locator("tr.chosen th").bounding_box()["x"] >= 0
