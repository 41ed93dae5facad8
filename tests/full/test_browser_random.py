"""Random actions, loads and undos in two tabs. `random_steps.js` makes and checks each step."""

import random
from pathlib import Path

STEPS = Path(__file__).with_name("random_steps.js").read_text()


def test_no_group_is_lost_and_loading_a_download_changes_nothing(user, page):
    rng, shared = random.Random(0), {"files": [], "asked": [], "seen": []}
    user.open(page, "view=duplicates")
    with user.second_tab(page, "view=duplicates") as tabs:
        for turn in range(24):
            user.switch(tabs[turn % 2])
            shared = user.script(STEPS, rng.getrandbits(32), rng.randint(1, 15), shared)
    assert len(shared["seen"]) > 50  # Different states of the groups.
