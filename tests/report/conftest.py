from html.parser import HTMLParser

import pytest

from streamtree.sim import simulate


@pytest.fixture(scope="session")
def troubled():
    """A line of six nodes with a crash, a failed link and a drift, over 24 periods of rows."""
    faults = [
        {"kind": "crash", "at": 4, "until": 8, "nodes": [5]},
        {"kind": "link", "at": 14, "until": 18, "links": [[1, 2]]},
    ]
    return simulate(
        "sea",
        rows=12_000,
        nodes=6,
        topology="line",
        protocols=["local", "central", "exact"],
        sharing="label-skew",
        drift="abrupt",
        faults=faults,
        aim="global",
    )


class Page(HTMLParser):
    """What a browser would make of some HTML: its elements, and the text that it shows."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)
        self.text = " ".join("".join(text for _, text in self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.texts.append((self.lasttag, data))

    def attributes_of(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    @property
    def figures(self):
        return [figure["data-name"] for figure in self.attributes_of("figure")]

    @property
    def drawn_texts(self):
        return [text for tag, text in self.texts if tag == "text"]


@pytest.fixture(scope="session")
def parse():
    return Page
