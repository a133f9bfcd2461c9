"""The radios beside ns-3 and theory, and their speed: python -m sim.systems.radios DATA [PART...]

DATA holds rain_australia/weatherAUS.csv.gz, which only the part `speed` reads.
"""

import math
import time
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from sim.harness import Table, print_parts
from sim.tasks import settings_of
from streamtree.protocol import LinkReport, Send
from streamtree.sim import simulate
from streamtree.sim.clock import Clock
from streamtree.sim.radio.energy import EnergyMeter, power_supply
from streamtree.sim.radio.link_layer import RadioState
from streamtree.sim.radio.settings import Ieee802154, LoRa, StandardRadio
from streamtree.sim.radio.standard import StandardLinkLayer
from streamtree.sim.radio.standards import airtimes_s
from streamtree.sim.topology.graph import Topology, build_topology

# Frames a second in ns-3 3.37's lr-wpan, by whether they are acknowledged and the number of senders.
NS3 = {
    True: {1: 145.5, 2: 150.2, 5: 151.0, 10: 134.5, 20: 110.0},
    False: {1: 158.0, 2: 168.5, 5: 182.8, 10: 181.6, 20: 154.5},
}
# ns-3's default channel and receiver. Its MAC has nothing above it that would resend.
AS_NS3 = Ieee802154(
    listening="always",
    reference_loss_db=46.68,
    path_loss_exponent=3.0,
    shadowing_db=0.0,
    sensitivity_dbm=-106.58,
    carrier_sense_db=10.0,
    resends=0,
    queue_messages=10**6,
)
SEEDS = range(3)


class Listener:
    """A host that only notes when messages come."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.heard_at_s: list[float] = []

    def receive(self, sender: int, payload: bytes) -> None:
        self.heard_at_s.append(self.clock.now)

    def link_report(self, report: LinkReport) -> None:
        pass

    def undelivered(self, neighbour: int) -> None:
        pass


def network(topology: Topology, radio: StandardRadio, seed: int) -> tuple[StandardLinkLayer, Listener]:
    """The link layer, and the host of node 0."""
    link_layer = StandardLinkLayer(Clock(), topology, radio, seed)
    listeners = [Listener(link_layer.clock) for _ in topology.names]
    link_layer.users = listeners
    return link_layer, listeners[0]


def saturated_frames_per_s(n_senders: int, acknowledged: bool, seed: int, run_s: float = 30.0) -> float:
    graph = nx.complete_graph(n_senders + 1)
    graph.nodes[0]["pos"] = (0.0, 0.0)
    for sender in range(1, n_senders + 1):
        angle = 2 * math.pi * sender / n_senders
        graph.nodes[sender]["pos"] = (5 * math.cos(angle), 5 * math.sin(angle))
    link_layer, sink = network(build_topology(graph), AS_NS3, seed)
    full_frame = Send(bytes(AS_NS3._payload_bytes), (0,) if acknowledged else None)
    for sender in range(1, n_senders + 1):
        for _ in range(int(200 * run_s)):
            link_layer.send(sender, full_frame)
    link_layer.clock.run(run_s)
    assert link_layer.backlog_s()[1:].all(), "a sender ran out of frames"
    return len(sink.heard_at_s) / run_s


def saturation(data: Path) -> Table:
    yield "acknowledged", "senders", "ns-3", "ours", "difference"
    for acknowledged, figures in NS3.items():
        for n_senders, theirs in figures.items():
            ours = np.mean([saturated_frames_per_s(n_senders, acknowledged, seed) for seed in SEEDS])
            yield (
                "yes" if acknowledged else "no",
                n_senders,
                theirs,
                f"{ours:.1f}",
                f"{ours / theirs - 1:+.1%}",
            )


def aloha(data: Path) -> Table:
    """200 nodes at equal power, so that no frame captures the gateway."""
    radio = LoRa(
        listening="always", spreading_factor=12, coding_rate=8, duty_cycle=1.0, min_backoff_exponent=0
    )
    frame_bytes = 20
    message = Send(bytes(frame_bytes - radio.header_bytes - radio.fragment_header_bytes), None)
    n_frames = 100_000
    yield "seconds between a node's frames", "load G", "exp(-2G)", "ours", "difference"
    for interval_s in (4000, 1000, 500):
        link_layer, gateway = network(build_topology(nx.star_graph(200)), radio, seed=0)
        random = np.random.default_rng(interval_s)
        for at_s in random.exponential(interval_s / 200, n_frames).cumsum().tolist():
            link_layer.clock.call_after(at_s, link_layer.send, int(random.integers(1, 201)), message)
        link_layer.clock.run()
        load = 200 * airtimes_s(radio)[frame_bytes] / interval_s
        theory = math.exp(-2 * load)
        ours = len(gateway.heard_at_s) / n_frames
        yield f"{interval_s:,}", f"{load:.3f}", f"{theory:.3f}", f"{ours:.3f}", f"{ours / theory - 1:+.1%}"


def listening(data: Path) -> Table:
    """One node sends another 50 bytes, once a minute on average."""
    yield "listening", "delay, ms", "sender's airtime, ms", "sender, days", "recipient, days"
    pair = build_topology(nx.path_graph(2))
    radios = {"always": Ieee802154(listening="always")}
    for interval_s in (0.031_25, 0.125, 0.5, 2.0):
        radios[f"every {interval_s:g} s"] = Ieee802154(listening="low-power", check_interval_s=interval_s)
    sent_at_s = np.cumsum(np.random.default_rng(0).uniform(30, 90, 2000))
    for name, radio in radios.items():
        link_layer, recipient = network(pair, radio, seed=0)
        meter = EnergyMeter(link_layer, power_supply(radio, pair), on_empty=print)
        for at_s in sent_at_s.tolist():
            link_layer.clock.call_after(at_s, link_layer.send, 1, Send(bytes(50), (0,)))
        link_layer.clock.run()
        delay_ms = 1000 * np.mean(recipient.heard_at_s - sent_at_s)
        airtime_ms = 1000 * link_layer.seconds_in(RadioState.SENDING, 1) / len(sent_at_s)
        recipient_days, sender_days = meter.lifetime_days()
        yield name, f"{delay_ms:.1f}", f"{airtime_ms:.1f}", f"{sender_days:,.1f}", f"{recipient_days:,.1f}"


def timed(source: Any, **settings: Any) -> tuple[float, dict[str, Any]]:
    """The least CPU seconds of three runs of `exact`, and its summary."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = simulate(source, protocols=["exact"], **settings)
        seconds.append(time.process_time() - start)
    return min(seconds), result.to_dict()["protocols"]["exact"]


def speed(data: Path) -> Table:
    radios = {
        "ideal": "ideal",
        "802.15.4": {"preset": "802.15.4", "listening": "always"},
        "802.15.4, low-power": {"preset": "802.15.4", "listening": "low-power"},
        "lora": {"preset": "lora", "listening": "always"},
    }
    yield "radio", "CPU seconds", "over ideal", "kB sent"
    runs = {name: timed(**settings_of(data, "stations"), radio=radio) for name, radio in radios.items()}
    ideal_s, _ = runs["ideal"]
    for name, (seconds, summary) in runs.items():
        yield name, f"{seconds:.2f}", f"{seconds / ideal_s:.2f}", f"{summary['bytes'] / 1000:,.0f}"


def quiet(data: Path) -> Table:
    yield "period", "CPU seconds", "kB sent"
    radio = {"preset": "802.15.4", "listening": "low-power"}
    for name, period_s in {"an hour": 3600, "a day": 86_400, "30 days": 2_592_000}.items():
        seconds, summary = timed("sea", rows=20_000, period_s=period_s, radio=radio)
        yield name, f"{seconds:.2f}", f"{summary['bytes'] / 1000:,.0f}"


if __name__ == "__main__":
    print_parts(__doc__, saturation, aloha, listening, speed, quiet)
