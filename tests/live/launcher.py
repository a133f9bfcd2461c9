"""Starts `streamtree node` again and again, by forking a process that has loaded its modules and kernels.

For each line of arguments on standard input it prints the node's process id, and then its exit status.
"""

import json
import os
import sys
from pathlib import Path

from streamtree.cli.app import main
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.node import service

if __name__ == "__main__":
    fleet = Fleet.load(Path(sys.argv[1]))
    service.warm_up(fleet.kind, fleet.deployment)
    service.warm_up = lambda kind, deployment: None
    for line in sys.stdin:
        standard_input, *arguments = json.loads(line)
        if not (pid := os.fork()):
            os.dup2(os.open(standard_input, os.O_RDONLY), 0)
            sys.argv = ["streamtree", "node", str(fleet.folder), "--name=a", *arguments]
            main()
            sys.exit()
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
