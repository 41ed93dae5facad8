"""What launch/train.sh makes of each state in the Cloud TPU API's reference, and of lost ssh."""

import pytest
from cloud import CREATE, RUN, needs_workers

pytestmark = needs_workers


def slices(cloud):
    return len(cloud.calls("create")), len(cloud.calls("delete"))


def test_queued_requests_and_vms_in_transition_are_waited_for(cloud):
    queued = "CREATING ACCEPTED WAITING_FOR_RESOURCES PROVISIONING".split()
    vms = "CREATING STARTING RESTARTING REIMAGING REPAIRING UNHIDING DELETING".split()
    for_ever = [state for state in queued for _ in range(3)]  # Longer than the patience.
    passing = [state for x in vms for state in (f"ACTIVE//{x}", "waiting")]
    cloud.write("plan", " ".join([*for_ever, *passing, "active"]))
    cloud.write("endings", "0 0")
    output = cloud.run("train", *CREATE, "--patience=2", *RUN)
    assert all(f"WAITING ({x})" in output for x in queued)
    assert all(f"UNSETTLED (its VMs are {x})" in output for x in vms)
    assert slices(cloud) == (1, 1)


@pytest.mark.parametrize(
    "state",
    ["FAILED", "FAILED///8", "FAILED///13", "SUSPENDING/SERVICE", "SUSPENDED/SERVICE"]
    + ["SUSPENDED/STATE_INITIATOR_UNSPECIFIED", "ACTIVE//PREEMPTED", "ACTIVE//TERMINATED"],
)
def test_a_slice_that_is_lost_or_not_granted_is_asked_for_again(cloud, state):
    cloud.write("plan", state, state)
    assert "used up" in cloud.run("train", *CREATE, "--max-restarts=1", *RUN, status=75)
    assert slices(cloud) == (2, 2)


@pytest.mark.parametrize("code", [3, 7, 16])
def test_a_request_that_is_wrong_in_itself_is_not_made_again(cloud, code):
    cloud.write("plan", f"FAILED///{code}")
    assert "could not be created" in cloud.run("train", *CREATE, *RUN, status=1)
    assert slices(cloud) == (1, 1)


@pytest.mark.parametrize("state", ["DELETING", "SUSPENDING/USER", "SUSPENDED/USER", "absent"])
def test_a_slice_that_someone_deleted_is_not_created_again(cloud, state):
    cloud.write("endings", f"75 75 active {state}")
    assert "Someone deleted" in cloud.run("train", *CREATE, *RUN, status=75)
    assert len(cloud.calls("create")) == 1


HALTED = [f"ACTIVE//{x}" for x in ("STOPPING", "STOPPED", "HIDING", "HIDDEN")]
STUCK = [f"ACTIVE//{x}" for x in ("REPAIRING", "UNKNOWN", "STATE_UNSPECIFIED", "NEW_WORD")]
STUCK += ["STATE_UNSPECIFIED", "NEW_WORD"]


@pytest.mark.parametrize("state", HALTED + STUCK)
def test_a_slice_that_is_halted_or_stuck_ends_the_script_and_is_left_alone(cloud, state):
    cloud.write("endings", f"1 1 {state}")
    for _ in "while training", "when run again":
        output = cloud.run("train", *CREATE, "--patience=2", *RUN, status=1)
        assert f"{state.split('/')[-1]}); it is left as it is" in output and "billed" in output
    assert slices(cloud) == (1, 0)


@pytest.mark.parametrize("ending", ["reboot 1", "1 1 active ACTIVE//REPAIRING active"])
def test_after_a_reboot_or_repair_training_resumes_on_the_same_slice(cloud, ending):
    cloud.write("endings", ending, "0 0")
    cloud.run("train", *CREATE, *RUN)
    assert len(cloud.records("starts-1")) == 2 and slices(cloud) == (1, 1)


@pytest.mark.parametrize("faults", [["scp", "ssh", "ssh"], ["start", "start"], ["started"]])
def test_a_failed_ssh_is_tried_again_and_training_starts_once(cloud, faults):
    cloud.write("faults", *faults)
    cloud.write("endings", "0 0")
    cloud.run("train", *CREATE, *RUN)
    assert len(cloud.records("starts-1")) == 1 and slices(cloud) == (1, 1)


def test_a_healthy_slice_that_ssh_never_reaches_is_not_deleted(cloud):
    cloud.write("faults", *["ssh"] * 20)
    assert "do not answer" in cloud.run("train", *CREATE, *RUN, status=1)
    assert slices(cloud) == (1, 0)
