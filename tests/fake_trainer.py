"""A stand-in for main.py on the workers of fake_gcloud.py.

Line n of $FAKE_CLOUD/endings says how the nth start ends: worker 0's ending, worker 1's, and then
the states that the slice goes through. An ending is an exit status, "wait" (for SIGTERM) or
"reboot".
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))
    cloud, worker = Path(os.environ["FAKE_CLOUD"]), Path.home().name
    print(f"hello from {worker}")
    starts = cloud / f"starts-{worker}"
    with starts.open("a") as file:
        start = {"argv": sys.argv[1:], "platforms": os.environ["JAX_PLATFORMS"]}
        print(json.dumps(start | {"session": os.getsid(0)}), file=file)

    endings = (cloud / "endings").read_text().splitlines()
    words = endings[len(starts.read_text().splitlines()) - 1].split()
    ending, states = words[int(worker)], words[2:]
    if states and worker == "0":
        (cloud / "next-states").write_text("\n".join(["active", *states]))
        (cloud / "next-states").replace(cloud / "states")
    if ending == "wait":
        time.sleep(900)  # The time limit of a test.
        sys.exit("nobody stopped this trainer")
    if ending == "reboot":
        os.kill(os.getppid(), signal.SIGKILL)  # worker.sh, before it can record a status
        return
    sys.exit(int(ending))


if __name__ == "__main__":
    main()
