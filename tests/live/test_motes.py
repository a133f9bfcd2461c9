"""A gateway and its motes. The example firmware runs on this machine, with pseudo-terminals as its lines."""

import asyncio
import importlib.util
import os
import random
import re
import shutil
import subprocess
import tty
from contextlib import ExitStack

import numpy as np
import pytest
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.cli.commands import export
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.links import control
from streamtree.live.node.wiring import Wiring
from streamtree.live.survey import survey

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
# The arguments of the process are the descriptors of its lines.
BOARD = r"""#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include "board.h"
#include "st_node.h"
#undef main
static int ports[5];
static st_saved blank;
uint32_t board_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}
int board_read(int port) {
    uint8_t byte;
    struct pollfd asked = {ports[port], POLLIN, 0};
    return poll(&asked, 1, 0) == 1 && read(ports[port], &byte, 1) == 1 ? byte : -1;
}
void board_write(int port, uint8_t byte) { if (write(ports[port], &byte, 1) != 1) exit(1); }
void board_sleep(void) { poll(0, 0, 2); }
const void *board_stored(int age) { return (void)age, &blank; }
void board_store(const void *bytes, size_t size) { (void)bytes, (void)size; }
int firmware(void);
int main(int n, char **arguments) {
    for (int port = 1; port < n; port++) ports[port] = atoi(arguments[port]);
    return firmware();
}
"""


@pytest.fixture
def fleet(make_fleet):
    """A gateway, a mote beside it, and a second mote behind that one."""
    plain = make_fleet(3, {"grace_period": 50, "tau": 0.3})
    nodes = [plain.file.nodes[0], *(replace(node, address=None, mote=True) for node in plain.file.nodes[1:])]
    return Fleet(replace(plain.file, nodes=tuple(nodes), period_s=0.1), plain.folder)


def export_to(folder, fleet_file, ram="32k"):
    export.command(fleet_file, to="mote", ram=ram, out=folder)
    return folder


def open_line(cleanup):
    ends = os.openpty()
    for end in ends:
        tty.setraw(end)
        cleanup.callback(os.close, end)
    return ends


@pytest.mark.skipif(
    not (shutil.which("cc") and importlib.util.find_spec("serial")), reason="it needs cc and pyserial"
)
def test_a_gateway_grows_a_tree_from_the_rows_of_a_mote_two_hops_away(
    fleet, start_node, tmp_path, monkeypatch
):
    monkeypatch.setattr(control, "_LEAST_PATIENCE_S", 0.3)
    example = export_to(tmp_path / "mote", fleet.folder) / "example"
    (example / "board.c").write_text(BOARD)
    subprocess.run(["cc", *STRICT, "-c", *example.parent.glob("*.c")], cwd=example, check=True)
    levels = np.random.default_rng(0).random(4_000).round(3)
    rows = (
        f"{level},{'NS'[at % 2]},{'wet' if level > 0.3 else 'dry'}\r\n" for at, level in enumerate(levels)
    )
    (example / "2.rows").write_text("level,wind,label\n" + "".join(rows))
    (example / "1.rows").touch()

    def start_mote(place, *lines):
        flags = [f"-DSETUP=ST_SETUP_{place}", f"-DLINES={len(lines)}", "-DSAMPLE_MS=0", "-Dmain=firmware"]
        sources = [*example.glob("*.c"), *example.glob("*.o")]
        subprocess.run(
            ["cc", *STRICT, *flags, "-I..", *sources, "-lm", "-o", str(place)], cwd=example, check=True
        )
        with (example / f"{place}.rows").open() as rows, (example / f"{place}.out").open("w") as out:
            command = [example / str(place), *map(str, lines)]
            mote = subprocess.Popen(command, stdin=rows, stdout=out, pass_fds=lines)
        cleanup.callback(mote.wait)
        cleanup.callback(mote.kill)
        return mote

    def far_version():
        return int(["0", *re.findall(r"version (\d+)", (example / "2.out").read_text())][-1])

    async def play():
        gateway = start_node(fleet, serial=(os.ttyname(to_gateway[1]),))
        status = gateway.memory.status
        await gateway.until(lambda: status()["leaves"] > 1 and far_version() == status()["model_version"])
        assert [line.prediction for line in gateway.memory.take([b"0.1,N,", b"0.9,S,"])] == ["dry", "wet"]

        os.write(to_gateway[0], random.Random(0).randbytes(3_000) + b"\xc0")
        await gateway.until(lambda: gateway.counts["frames_malformed"] > 5)
        shown = await asyncio.to_thread(survey, fleet, fleet.states)
        assert [node.get("mote") for node in shown] == [None, True, True]
        assert shown[0]["payloads_dropped"] == 0
        relay.kill()
        health = await asyncio.to_thread(gateway.memory.folder.ask, "health")
        assert health["problems"]["silent_neighbours"] == "no answer from 'b'"
        await gateway.stop()

        other = start_node(
            Fleet(replace(fleet.file, name="other"), fleet.folder), serial=(os.ttyname(to_gateway[1]),)
        )
        start_mote(1, to_gateway[0], between[0])
        await other.until(lambda: getattr(other.service, "_links", None) and other.service._links.shut_out)
        await other.stop()

    with ExitStack() as cleanup:
        to_gateway, between = open_line(cleanup), open_line(cleanup)
        relay = start_mote(1, to_gateway[0], between[0])
        start_mote(2, between[1])
        asyncio.run(play())
    output = (example / "2.out").read_text()
    assert output.count("# skipped") == 1 and len(re.findall("^(dry|wet|)\n", output, re.MULTILINE)) == 4_000


@pytest.mark.parametrize(
    ("index", "ports", "cause"),
    [
        (0, (), "links to the motes 'b', so it needs --serial"),
        (0, ("socket://192.0.2.1:7500",), "not encrypted"),
        (0, ("socket://127.0.0.1:1@192.0.2.1:7500",), "not encrypted"),
        (0, ("rfc2217://192.0.2.1:7500",), "not encrypted"),
        (1, (), "is a mote"),
    ],
)
def test_lines_that_are_unsafe_or_missing_are_refused(fleet, index, ports, cause):
    with pytest.raises(InputError, match=cause):
        Wiring(serial=ports).check_lines(fleet, index)


def test_what_cannot_be_exported_is_refused_and_leaves_no_folder(make_fleet, tmp_path):
    for fleet, ram, cause in (
        (make_fleet(2), "1k", r"at least \d+k"),
        (make_fleet(2, protocol="consensus"), "64k", "this fleet has 'consensus'"),
        (make_fleet(1), "64k", "needs a gateway"),
    ):
        with pytest.raises(InputError, match=cause):
            export_to(tmp_path / "mote", fleet.folder, ram)
    assert not (tmp_path / "mote").exists()
    with pytest.raises(InputError, match="is not empty"):
        export_to(fleet.folder, fleet.folder)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler (cc) on the PATH")
def test_names_stay_text_in_a_motes_sources(make_fleet, tmp_path):
    odd = ["a */ b", "end\\", '$(shell false) "\n温度']
    schema = {"features": [{"name": odd[0], "categories": odd}], "regression": True}
    nodes = [{"name": "a", "address": "127.0.0.1:1"}, *({"name": name, "mote": True} for name in odd)]
    links = [{"between": ("a", name)} for name in odd]
    folder = export_to(tmp_path / "mote", make_fleet(schema=schema, nodes=nodes, links=links).folder)
    assert "shell" not in (folder / "example" / "fleet.mk").read_text()
    (folder / "main.c").write_text(
        '#include "st_fleet.h"\nconst st_setup setup = ST_SETUP_3;\n'
        'int main(void) { return (int)st_category(0, "end\\\\") + 10 * !!isnan(st_category(0, "end")); }\n'
    )
    subprocess.run(["cc", *STRICT, "main.c", "st_config.c", "-o", "main"], cwd=folder, check=True)
    assert subprocess.run([folder / "main"]).returncode == 11
