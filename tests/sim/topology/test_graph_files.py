import bz2
import gzip
import re

import networkx as nx
import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.sim.topology.graph import build_topology

PATH = build_topology(nx.path_graph(["1", "2", "3", "10"]))


@pytest.fixture
def read(tmp_path):
    def read(text, name="network.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return build_topology(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n2,3\n3,10",
        "10 3\n\n 2   1 \n3\t2\n",
        "\ufeffSource;Target;Weight\r\n1;2;0,5\r\n;;\r\n2;3;1\r\n3;10;1\r\n",
        "# FromNodeId\tToNodeId\n1\t2\n2\t1\n2\t3\n3\t10\n",
        "% links\n1 2 # by the door, north\n2 3\n3 10\n",
        "1 2 {}\n2 3 {'weight': 2, 'kind': 'a b'}\n3 10 {}\n",
        "1 2 0.5\n2 3 1.5\n3 10 2\n",
        ",from_node,to_node\n0,1,2\n1,2,3\n2,3,10\n",
        "rssi,src,dst\n-70,1,2\n-71,2,3\n-60,3,10\n",
        'Links of the lab, 2024,\n"source", "target"\n"1", "2"\n2, 3\n3, 10\n',
        "Links of the lab\nleft,right\n1,2\n2,3\n3,10\n",
        "Links of the lab\nsource target\n1 2\n2 3\n3 10\n",
        "from;to\n1;2;0,5\n2;3;0,5;by the door\n3;10;0,5;;new\n",
        "1,2,wifi|lora\n2,3,wifi|ble\n3,10,ble|lora\n",
        '1 2 "door, north"\n2 3 "door, south"\n3 10 "12 m\n',
        ",0,1\n0,1,2\n1,2,3\n2,3,10\n",
        "```csv\n1,2\0\n2,3\n3,10\n```\n",
        "from  to\n--------\n1      2\n2      3\n3     10\n",
        "from,to,length\n,,m\n1,2,5\n2,3,5\n3,10,5\nTotal,,15\n",
    ],
)
def test_edge_lists_as_people_save_them(read, text):
    assert read(text) == PATH


@pytest.mark.parametrize("header", ["", "node1,node2\n", "Station A,Station B\n", "u,v\n"])
def test_names_stay_text_and_the_first_link_is_no_header(read, header):
    topology = read(header + 'Alice Springs,NA\nNA,007\n007,"Perth, WA"\n')
    assert topology.names == ("007", "Alice Springs", "NA", "Perth, WA")


def test_nodes_may_be_called_like_columns(read):
    assert len(read("a,b\nb,c\n")) == 3
    assert len(read("source,relay\nrelay,target\n")) == 3
    assert len(read("source,target\ntarget,relay\n")) == 3
    assert len(read("node1,node2\nnode2,node3\n")) == 3


def test_packed_files_and_graphml(read):
    assert read(bz2.compress(b"1 2\n2 3\n3 10\n"), "links.txt.bz2") == PATH
    assert read(gzip.compress(b"1 2\n2 3\n3 10\n"), "links.txt.gz") == PATH
    graph = nx.path_graph([10, 3, 2, 1])
    assert read("\n".join(nx.generate_graphml(graph)), "lab.GraphML") == PATH
    numbered = nx.path_graph(["n0", "n1", "n2", "n3"])
    nx.set_node_attributes(numbered, dict(zip(numbered, PATH.names, strict=True)), "name")
    assert read("\n".join(nx.generate_graphml(numbered)), "igraph.graphml") == PATH


@pytest.mark.parametrize(
    "text",
    [
        "node,x,y\n1,0.1,0\n2,0.2,0\n3,0.3,0\n10,0.4,0\n",
        "# y x id\n0 0.1 1\n0 0.2 2\n0 0.3 3\n0 0.4 10\n",
        "10 0.4 0\n1 0.1 0\n2 0.2 0\n3 0.3 0\n",
        "Y (m);Sensor ID;X (m)\n0;1;0,1\n0;2;0,2\n0;3;0,3\n0;10;0,4\n",
        ",Messpunkt,x,y\n0,1,0.1,0\n1,2,0.2,0\n2,3,0.3,0\n3,10,0.4,0\n",
    ],
)
def test_positions_as_people_save_them(read, text):
    topology = read(text, radio_range=0.1)
    assert topology == PATH
    np.testing.assert_allclose(topology.positions, [[0.1, 0], [0.2, 0], [0.3, 0], [0.4, 0]])
    with pytest.raises(InputError, match="needs a radio_range"):
        read(text)


def test_a_comma_before_three_digits_is_a_decimal_mark(read):
    topology = read("node;x;y\na;1,250;0\nb;2,500;0\n", radio_range=2)
    assert topology.positions.tolist() == [[1.25, 0], [2.5, 0]]


def test_positions_share_one_decimal_mark_and_names_are_composed(read):
    topology = read('node,x,y\nMu\u0308hle,"1,250.5",0\nb,"2,500",0\n', radio_range=2000)
    assert (topology.names, topology.positions[:, 0].tolist()) == (("b", "Mühle"), [2500, 1250.5])


def test_the_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr("streamtree.data.io.opening.MAX_SMALL_FILE_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        read(gzip.compress(b"1 2\n" * 100), "links.txt.gz")


def test_height_counts_towards_the_range(read):
    assert read("id,x,y,z\na,0,0,0\nb,0,0,3\nc,0,0,6\n", radio_range=4).neighbours == ((1,), (0, 2), (1,))


def test_degrees_are_measured_in_km_over_the_date_line(read):
    # At 60 degrees north, a degree of longitude is 55.6 km, and one of latitude 111.2 km.
    text = "Location,Latitude,Longitude\na,60,179.5\nb,60,-179.5\nc,61,-179.5\n"
    topology = read(text, radio_range=112)
    assert topology.neighbours == ((1,), (0, 2), (1,))
    np.testing.assert_allclose(np.diff(topology.positions, axis=0), [[55.6, 0], [0, 111.2]], atol=1)
    with pytest.raises(InputError, match=r"\{c\}, \{a, b\}") as refusal:
        read(text, radio_range=100)
    advised = float(re.search(r"radio_range of (\S+) km", str(refusal.value))[1])
    assert read(text, radio_range=advised) == topology


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("# nothing\n", {}, "empty"),
        ("source,target\n", {}, "at least one node"),
        ("1,2\n3\n2,3\n", {}, "Line 2"),
        ("a,b\nc,d\nd,e\n", {}, r"\{a, b\}"),
        ("node1,node2\nnode3,node4\n", {}, "2 components"),
        ("1 2 3\n2 4\n3 4\n", {}, "adjacency list"),
        ("a b d\nb c a\nc d b\nd a c\n", {}, "adjacency list"),
        ("0,1,0\n1,0,1\n0,1,0\n", {}, "adjacency matrix"),
        (",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", {}, "adjacency matrix"),
        ("Zürich,Bern\n".encode("latin-1"), {}, "UTF-8"),
        ("<graphml", {"name": "a.graphml"}, "not valid GraphML"),
        ("plain", {"name": "a.gz"}, "damaged, or not what its name says"),
        ("source,target\n1,2\n", {"radio_range": 1}, "columns node, x, y"),
        ("1,2\n2,3\n", {"radio_range": 5}, "columns node, x, y"),
        ("node,x,y\na,0,0\na,1,1\n", {"radio_range": 5}, "twice, on lines 2 and 3"),
        ("node,x,y\na,0,0\nb,nan,1\n", {"radio_range": 5}, "Line 3 .* 'nan'"),
        ("node,x,y\na,0,0\nb,1,1\n", {"radio_range": -1}, "above zero"),
        ("node,lat,lon\na,151,-33\n", {"radio_range": 5}, "swapped"),
        pytest.param("x,y\n" + "0,0\n" * 1500, {"radio_range": 1}, "limit is 1,000,000", id="crowd"),
    ],
)
def test_mistakes_are_named(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)
