"""No slip of the finger in the report costs a picture or an earlier decision."""

import pytest
from planted import BIG, LEAKS, MIDDLE, PLAIN, SMALL, TWINS
from selenium.webdriver import Keys

by_pointer = pytest.mark.parametrize("user", ["mouse", "phone"], indirect=True)
GROUP = BIG, MIDDLE, SMALL


def label(user, name, text):
    user.visit(f"view=duplicates&picture={name}")
    user.write(f"Label for {name}", text, Keys.ENTER)
    user.visit("view=duplicates")


@by_pointer
def test_a_double_click_on_accept_accepts_and_moves_no_button(user, page):
    user.open(page, "view=duplicates")
    drop_all = user.find(f"Drop all: the group of {TWINS[0]}")
    place = drop_all.rect
    user.use(f"Accept as ticked: the group of {TWINS[0]}", times=2)
    assert user.actions(*TWINS) == ["keep", "keep"] and drop_all.rect == place
    user.use(f"Drop all: the group of {BIG}", times=2)  # It is one press, and no on and off.
    assert user.actions(*GROUP) == ["drop"] * 3


@by_pointer
@pytest.mark.parametrize("view", ["map", "found"])
def test_a_double_click_on_a_picture_opens_it_and_presses_nothing(user, page, view):
    """The picture is put just where the dialog will have its Drop button."""
    user.open(page, f"picture={PLAIN[0]}")
    box = user.script("return arguments[0].getBoundingClientRect()", user.find(f"Drop: {PLAIN[0]}"))
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if view == "map":
        user.use("Show on the map")
        target = user.find("#map")
    else:
        user.visit(f"view=found&find={PLAIN[0]}")
        target = user.find(PLAIN[0])
    move = """const [node, x, y] = arguments, box = node.getBoundingClientRect();
    document.querySelector("main").style.overflowX = "clip";
    node.style.translate = `${x - box.x - box.width / 2}px ${y - box.y - box.height / 2}px`"""
    user.script(move, target, x, y)
    user.tap(x, y, times=2)
    assert user.address()["picture"] == PLAIN[0] and user.actions(PLAIN[0]) == ["keep"]
    user.tap(x, y)
    assert user.actions(PLAIN[0]) == ["drop"]


def test_a_copy_takes_the_place_and_the_label_of_a_dropped_keeper(user, page):
    user.open(page, f"view=duplicates&picture={BIG}")
    user.write(f"Label for {BIG}", "blue", Keys.ENTER)
    user.use(f"Drop: {BIG}")
    assert user.text("dialog .outcome").startswith(f"Left with {MIDDLE}")
    rows = user.rows()
    assert [rows[x]["action"] for x in GROUP] == ["drop", "keep", "remove"]
    assert (rows[SMALL]["copy_of"], rows[MIDDLE]["label"]) == (MIDDLE, "blue")
    user.use(f"Drop: {BIG}")
    assert user.actions(*GROUP) == ["keep", "remove", "remove"]


def test_unticking_never_empties_a_group(user, page):
    user.open(page, f"view=duplicates&picture={TWINS[1]}")
    user.use(f"Drop: {TWINS[1]}")
    user.visit("view=duplicates")
    user.use(f"Keep {TWINS[0]}")
    assert user.actions(*TWINS) == ["keep", "drop"] and "last of its group" in user.text("#message")
    assert user.find(f"Keep {TWINS[0]}").is_selected()


def test_the_label_of_a_leaks_training_copy_carries_over(user, page):
    (copy, held_out), (other_copy, labelled) = LEAKS.items()
    user.open(page, "view=duplicates")
    for name, text in (copy, "blue"), (other_copy, "blue"), (labelled, "red"):
        label(user, name, text)
    user.use("Leaks")
    user.use("Keep only held-out, in every group")
    rows = user.rows()
    assert (rows[held_out]["label"], rows[labelled]["label"]) == ("blue", "red")
    user.use("Undo")
    assert user.rows()[held_out]["label"] == "red"

    user.visit("view=selection&colour=split&only=val")  # A correction outweighs a label for all.
    user.write("Label for the ticked pictures", "all", Keys.ENTER)
    user.use("Label only the rest")
    user.visit("view=duplicates")
    user.use(f"Keep {copy}")
    assert user.rows()[held_out]["label"] == "blue"


def test_label_all_asks_before_it_replaces_a_label_given_by_hand(user, page):
    user.open(page, "view=clusters")
    mine, other = user.texts(".cards .name")[:2]
    label(user, mine, "mine")
    user.use("Clusters")
    before = user.rows()
    for answer, expected in [
        ("Cancel", ["mine", before[other]["label"]]),
        ("Label only the rest", ["mine", "all"]),
        ("Replace mine", ["all", "all"]),
    ]:
        user.write("Label all for Cluster 1", "all", Keys.ENTER)
        user.use(answer)
        rows = user.rows()
        assert [rows[mine]["label"], rows[other]["label"]] == expected


def test_drop_all_on_and_off_leaves_earlier_choices(user, page):
    user.open(page, f"view=duplicates&picture={MIDDLE}")
    user.use(f"Drop: {MIDDLE}")
    user.visit("view=duplicates")
    user.use(f"Keep {SMALL}")
    before = user.rows()
    for expected in ["drop"] * 3, ["keep", "drop", "keep"]:
        user.use(f"Drop all: the group of {BIG}")
        assert user.actions(*GROUP) == expected
    assert user.rows() == before


def test_undo_leaves_what_another_tab_has_decided_since(user, page):
    user.open(page, "view=duplicates")
    user.use(f"Keep {TWINS[1]}")
    user.use(f"Keep {BIG}")
    with user.second_tab(page, "view=duplicates"):
        user.use(f"Keep {SMALL}")
    user.use("Undo")
    assert user.actions(*GROUP) == ["remove", "keep", "keep"]
    assert "Another tab" in user.text("#message")
    user.use("Undo")
    assert user.actions(*TWINS) == ["keep", "review"]


def test_withdraw_asks_and_the_list_of_decisions_follows(user, page):
    user.open(page, f"view=decisions&picture={PLAIN[0]}")
    user.use(f"Drop: {PLAIN[0]}")
    user.use("Close")
    user.use("Withdraw all my decisions", times=2)
    user.press(Keys.ENTER)  # Cancel has the focus.
    assert user.texts(".grid .name") == [PLAIN[0]]
    user.download()
    user.use("Withdraw all my decisions")
    user.use("Withdraw")
    assert (user.text("#list h2"), user.texts(".grid .name")) == ("Decisions on 0 pictures", [])
    user.load("decisions.csv")
    assert (user.text("#list h2"), user.texts(".grid .name")) == (
        "Decisions on 1 picture",
        [PLAIN[0]],
    )
