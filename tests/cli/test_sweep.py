import json
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq

SCENARIO = """
version = 1
rows = 4000
nodes = 5
protocols = ["local", "exact"]
[sweep]
seeds = 8
topology = ["ring", "nonesuch"]
"""


def test_a_sweep_is_stopped_goes_on_and_reports_its_failures(run_command, tmp_path):
    (tmp_path / "grid.toml").write_text(SCENARIO)
    out = tmp_path / "results" / "grid"
    command = [sys.executable, "-m", "streamtree", "sweep", "grid.toml", "--jobs", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        while not any(out.glob("cells/*.json")) and first.poll() is None:
            time.sleep(0.01)
        first.send_signal(signal.SIGINT)
        said = first.stderr.read()
    assert (first.returncode, "Traceback" in said) == (130, False)
    kept = {path: path.stat().st_mtime_ns for path in out.glob("cells/*.json")}
    assert 0 < len(kept) < 8

    second = run_command("sweep", "grid.toml", "--jobs", 2, "--json")
    assert second.returncode == 1
    assert f"{len(kept)} of 16 runs were done before" in second.stderr
    assert "8 of the runs failed" in second.stderr
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    printed = json.loads(second.stdout)
    assert printed["table"] == pq.read_table(out / "sweep.parquet").to_pylist()
    assert [row["seeds"] for row in printed["table"]] == [8, 8, 0, 0]
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "Failed runs" in (out / "report.html").read_text(encoding="utf-8")

    (tmp_path / "grid.toml").write_text(SCENARIO.replace(', "nonesuch"', ""))
    third = run_command("sweep", "grid.toml")
    assert third.returncode == 0
    assert f"{printed['table'][1]['accuracy']:.1%} ± " in third.stdout
