"""A stand-in for gcloud that keeps one slice in the folder $FAKE_CLOUD.

`ssh` really runs its command, in a scratch home for each worker. Flags that gcloud's reference
does not give a command are refused, as are those that the launch scripts have no use for.

The files that tests and the stand-in trainer write there:

    states   the slice's coming states, one a line; each listing moves on, and the last one stays
    plan     the same for each slice that is yet to be created, one slice a line
    faults   lines such as "ssh"; each makes the next such command fail once. "start"
             does so to launch/start.sh's ssh, and "started" once that has done its work
"""

import json
import os
import sys
from pathlib import Path

CLOUD = Path(os.environ["FAKE_CLOUD"])
WORKERS = ("0", "1")

# The required flags of each command, then the optional ones. "=" marks those that take a value.
WHERE = "--project= --zone= --quiet"
FLAGS = {
    "compute tpus queued-resources create": (
        f"{WHERE} --node-id= --accelerator-type= --runtime-version=",
        "--spot --service-account=",
    ),
    "compute tpus queued-resources delete": (f"{WHERE} --force", ""),
    "compute tpus queued-resources describe": (WHERE, ""),
    "compute tpus queued-resources list": (f"{WHERE} --format=", ""),
    "compute tpus tpu-vm list": (f"{WHERE} --format=", ""),
    "compute tpus tpu-vm scp": (WHERE, "--worker= --scp-flag="),
    "compute tpus tpu-vm ssh": (f"{WHERE} --command=", "--worker= --ssh-flag="),
    "storage buckets describe": ("", "--format="),
    "storage rsync": ("", "--recursive"),
}

# For each state here: the queued resource's state, who caused it, and the state of its VMs.
STATES = {
    "waiting": ("WAITING_FOR_RESOURCES", "", None),
    "active": ("ACTIVE", "", "READY"),
    "vms-preempted": ("ACTIVE", "", "PREEMPTED"),
    "preempted": ("SUSPENDED", "SERVICE", None),
    "failed": ("FAILED", "", None),
    "absent": (None, "", None),
}


def meaning(word):
    """Other states are spelt as REQUEST/INITIATOR/VMS/ERROR_CODE, with what is needed of that."""
    return (*STATES[word], "") if word in STATES else (*word.split("/"), "", "", "")[:4]


def read(name):
    path = CLOUD / name
    return path.read_text().splitlines() if path.exists() else []


def write(name, lines):
    temporary = CLOUD / f"{name}.{os.getpid()}"
    temporary.write_text("\n".join(lines))
    temporary.replace(CLOUD / name)


def parse(argv):
    words = " ".join(argv)
    command = next((known for known in FLAGS if words.startswith(f"{known} ")), None)
    if command is None:
        sys.exit(f"ERROR: Invalid choice: {words}")
    rest = argv[len(command.split()) :]
    given = [word.partition("=") for word in rest if word.startswith("-")]
    required, optional = (set(names.split()) for names in FLAGS[command])
    names = {name + equals for name, equals, _ in given}
    if names - required - optional or required - names:
        sys.exit(f"ERROR: unrecognized or missing: {(names - optional) ^ required}")
    flags = {name: value for name, _, value in given}
    return command, [word for word in rest if not word.startswith("-")], flags


def print_rows(format_, rows):
    fields = format_.removeprefix("value(").removesuffix(")").split(",")
    for row in rows:
        print(*(row[field] for field in fields), sep="\t")


def list_requests(states, format_):
    if len(states) > 1:
        states = states[1:]
        write("states", states)
    state, initiator, _, code = meaning(states[0])
    keys = ("name.basename()", "state.state", "state.stateInitiator", "state.failedData.error.code")
    rows = [("pod-of-a-colleague", "SUSPENDED", "SERVICE", "")]
    rows += [("pod", state, initiator, code)] if state else []
    print_rows(format_, [dict(zip(keys, row, strict=True)) for row in rows])


def create():
    first, *later = read("plan") or ["waiting active"]
    write("plan", later)
    write("states", ["waiting", *first.split()])
    for worker in WORKERS:
        (CLOUD / "homes" / worker).mkdir(parents=True)


def ssh(homes, command):
    import subprocess  # Slow to import, and the tests start this program hundreds of times.

    shells = [
        subprocess.Popen(
            ["bash", "-c", command],
            cwd=home,
            env={**os.environ, "HOME": str(home), "HOSTNAME": f"worker-{home.name}"},
        )
        for home in homes
    ]
    status = max([shell.wait() for shell in shells])
    if "worker.sh start" in command:
        maybe_fail("started")
    sys.exit(status)


def maybe_fail(fault):
    if fault in (faults := read("faults")):
        faults.remove(fault)
        write("faults", faults)
        sys.exit(f"ERROR: {fault} failed")


def main(argv):
    command, positional, flags = parse(argv)
    with (CLOUD / "calls").open("a") as calls:
        calls.write(json.dumps([command, positional, flags]) + "\n")
    verb = command.split()[-1]
    maybe_fail(verb)
    if "worker.sh start" in flags.get("--command", ""):
        maybe_fail("start")
    if command.startswith("storage"):
        return

    states = read("states") or ["absent"]
    request, _, vms, _ = meaning(states[0])
    if command.endswith("queued-resources list"):
        list_requests(states, flags["--format"])
    elif verb == "list":
        print_rows(flags["--format"], [{"name.basename()": "pod", "state": vms}] if vms else [])
    elif verb == "create":
        if request:
            sys.exit("ERROR: ALREADY_EXISTS")
        create()
    elif not request:
        sys.exit("ERROR: NOT_FOUND")
    elif verb == "describe":
        print(f"state:\n  failedData: no capacity\n  state: {request}")
    elif verb == "delete":
        write("states", ["absent"])
        (CLOUD / "homes").rename(CLOUD / f"deleted-{len(read('calls'))}")
    elif vms != "READY":
        sys.exit("ERROR: the TPU is not READY")
    else:
        chosen = flags.get("--worker", "0")
        homes = [CLOUD / "homes" / worker for worker in WORKERS if chosen in ("all", worker)]
        if verb == "ssh":
            ssh(homes, flags["--command"])
        source, target = positional
        for home in homes:
            (home / target.removeprefix("pod:")).write_bytes(Path(source).read_bytes())


if __name__ == "__main__":
    main(sys.argv[1:])
