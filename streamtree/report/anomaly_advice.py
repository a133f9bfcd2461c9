"""The sentences that say whether sharing helps a network's anomaly detectors."""

from typing import TYPE_CHECKING

import pyarrow.compute as pc

from streamtree._words import counted
from streamtree.report.words import size
from streamtree.sim.results.choice import MARGIN

if TYPE_CHECKING:
    from streamtree.sim import Result


def on_sharing(result: "Result") -> str:
    """Compare the nodes alone with the protocol that ranks anomalies best or, without labels, is cheapest."""
    rows = result.summary.to_pylist()
    alone = next((row for row in rows if row["protocol"] == "local"), None)
    sharing = [row for row in rows if row["bytes"]]
    if alone is None or not sharing:
        return "To see whether sharing helps, run local and a protocol that shares, on several nodes."
    best = max(sharing, key=lambda row: (round(row["roc_auc"] or 0, 3), -row["bytes"]))
    name, cost = best["protocol"], size(best["bytes"])
    if None in (alone["roc_auc"], best["roc_auc"]):
        return (
            "Without labelled anomalies, nothing shows whether sharing helps; name a column with --label. "
            f"The nodes raise {counted(alone['alarms'], 'alarm')} alone, and {best['alarms']:,} under "
            f"{name}, for {cost}. Sharing matters only to a node with few rows of its own."
        )
    figures = (
        f"the ROC AUC is {best['roc_auc']:.3f} under {name}, for {cost}, and {alone['roc_auc']:.3f} alone"
    )
    helps = best["roc_auc"] - alone["roc_auc"] > MARGIN
    ours, theirs = (
        result.nodes.filter(pc.field("protocol") == protocol)["roc_auc"] for protocol in (name, "local")
    )
    gains = pc.subtract(ours, theirs).drop_null().to_numpy()
    return (
        f"Sharing {'helps' if helps else 'does not pay'} here: {figures}. Of {counted(len(gains), 'node')} "
        f"with anomalies, {(gains > MARGIN).sum():,} gained more than {MARGIN}, "
        f"and {(gains < -MARGIN).sum():,} lost as much."
    )
