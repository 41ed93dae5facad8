"""Cleaning and labelling in the report, and where the decisions are kept."""

import re
import shutil
from pathlib import Path

import pytest
from browsing import actions, everyone
from planted import BIG, CHAT, JUNK, LEAKS, MIDDLE, MIRRORED, MISFILED, SMALL, TWINS, report
from selenium.webdriver import Keys
from support import scene, write

from instdisc_jax.data.sources import open_source
from instdisc_jax.report import build

LABEL = "=<img src=x onerror=alert(1)>"


def test_choices_made_in_two_tabs_both_stand(user, page):
    user.open(page, "view=duplicates")
    with user.second_tab(page, "view=duplicates"):
        user.use(f"Keep {SMALL}")
    user.use(f"Keep {TWINS[1]}")
    assert user.find(f"Keep {SMALL}").is_selected()
    user.browser.refresh()
    assert user.actions(BIG, SMALL, *TWINS) == ["keep", "keep", "keep", "remove"]


FILL = """for (let size = 2 ** 23, n = 0; size >= 1; ) {
  try { localStorage.setItem(n++, "x".repeat(size)) } catch { size /= 2 } }"""
BLOCK = """Object.defineProperty(window, "localStorage", {
  get() { throw new DOMException("", "SecurityError") } })"""


@pytest.mark.parametrize("script", [FILL, BLOCK], ids=["full", "blocked"])
def test_a_choice_that_cannot_be_stored_gives_a_notice_and_can_be_saved(user, page, script):
    Path("page.html").write_text(
        page.read_text().replace("<body>", f"<body><script>{script}</script>")
    )
    user.open(Path("page.html").resolve(), "view=duplicates")
    assert not user.text("#unsaved")
    user.use(f"Keep {SMALL}")
    assert "full or blocked" in user.text("#unsaved")
    assert actions(user.download(), SMALL) == ["keep"] and not user.text("#unsaved")


@everyone
def test_unticking_the_keeper_tells_what_the_group_is_left_with(user, page, folder):
    user.open(page)
    user.use("Duplicates")
    size = sum((folder / name).stat().st_size for name in (MIDDLE, SMALL))
    assert f"2 files, {size / 1000:.3g} kB" in user.text("#totals")
    user.use(f"Keep {BIG}")
    assert re.match(
        rf"Left with {MIDDLE} \(72 × 54.*original \(96 × 72.* not kept", user.outcome(BIG)
    )
    box = user.find("Download CSV").rect  # In sight, however far down the list we are.
    assert 0 < box["y"] - user.script("return scrollY") < user.script("return innerHeight")
    assert user.actions(BIG, MIDDLE) == ["remove", "keep"]
    user.use("Undo")
    assert user.outcome(BIG).startswith(f"Left with {BIG}")
    user.use(f"Drop all: the group of {BIG}")
    assert "Nothing of this group is kept" in user.outcome(BIG)


def test_keeping_twins_with_different_labels_shows_the_conflict(user, page):
    user.open(page, "view=duplicates")
    reviews = ["Review: " in text for text in user.texts(".cards > li")]
    assert reviews == [True, True, True, False]
    assert any("its label is blue" in text for text in user.texts(".reason"))
    user.use(f"Keep {TWINS[1]}")
    assert "Conflict" not in user.outcome(TWINS[0])
    user.use(f"Keep {TWINS[1]}")
    assert "Conflict: the kept pictures are labelled red and blue" in user.outcome(TWINS[0])
    user.write(f"One label for the group of {TWINS[0]}", " RED ", Keys.ENTER)
    assert "Conflict" not in user.outcome(TWINS[0])
    assert user.rows()[TWINS[1]]["label"] == "red"


def test_decisions_on_a_planted_set_change_it_as_decided_and_raise_accuracy(
    user, page, cli, trained, folder
):
    user.open(page)
    user.use("Outliers")
    assert re.fullmatch(r"1\. Score [\d.]+, above 99\.\d+% of all", user.text(".cards h3"))
    reasons = dict(zip(user.texts(".beside > :first-child .name"), user.texts(".why"), strict=True))
    assert "blank" in reasons[JUNK[0]] and "noisier" in reasons[JUNK[1]]
    for name in JUNK:
        user.use(f"Drop: {name}")
    user.use("Doubtful labels")
    for name, right in MISFILED.items():
        user.use(f"Change to {right}: {name}")
    user.use(f"Confirm blue: {TWINS[1]}")
    user.use(f"Drop: {TWINS[1]}")
    user.use("Leaks")
    user.use("Keep only held-out, in every group")
    assert "still leak: 0" in user.text("#list")
    user.download()

    def labels(source):
        dataset = open_source(source)
        return {
            (name, str(dataset.folder / id_)): dataset.classes[label]
            for name, split in dataset.splits.items()
            for id_, label in zip(split.ids, split.labels(), strict=True)
            if label >= 0
        }

    expected = labels(folder)
    expected |= {(x.split("/")[0], str(folder / x)): right for x, right in MISFILED.items()}
    for name in *JUNK, *LEAKS, TWINS[1], MIDDLE, SMALL, "train/red/cut.jpg":
        del expected[name.split("/")[0], str(folder / name)]
    assert labels("decisions.csv") == expected
    before, after = (
        cli("eval", trained, f"--data={x}", "--json").json["top1"]
        for x in (folder, "decisions.csv")
    )
    assert after > before + 4, (before, after)
    rows = cli("classify", trained, folder, "--gallery=decisions.csv", "--json").json
    assert {x["id"]: x["label"] for x in rows}.items() >= MISFILED.items()


def test_decisions_survive_a_rebuild_and_load_into_another_browser(user, imported, folder):
    root = shutil.copytree(folder, Path("grown").resolve())
    user.open(report(imported, root), "view=duplicates")
    user.use(f"Keep {SMALL}")
    user.use(f"Keep {BIG}")
    user.use(f"Keep {TWINS[0]}")
    for name in "train/red/6.png", JUNK[0]:
        user.visit(f"picture={name}")
        user.use(f"Drop: {name}")
    user.write(f"Label for {JUNK[0]}", LABEL, Keys.ENTER)
    user.use("Close")
    user.download()
    shutil.move("decisions.csv", "old.csv")

    write(root / "train/blue/00.png", scene(99))
    write(root / "train/red/6.png", scene(98))  # Another picture takes the name of a dropped one,
    (root / TWINS[1]).unlink()  # and a removed one loses the twin that was kept in its place.
    user.open(report(imported, root))
    rows = user.rows()
    names = BIG, SMALL, JUNK[0], "train/red/6.png", TWINS[0], "train/blue/00.png"
    assert actions(rows, *names) == ["remove", "keep", "drop", "keep", "keep", "keep"]
    assert rows[JUNK[0]]["label"] == f"'{LABEL}" and not user.all("[onerror]")

    user.script("localStorage.clear()")
    user.browser.refresh()
    assert user.rows() != rows
    assert f"{TWINS[1]} is not in this report" in user.load("old.csv")
    assert user.rows() == rows


def test_many_groups_in_a_report_that_shows_a_sample(user, imported, monkeypatch):
    for n in range(65):
        shutil.copy(write(Path(f"many/{n}.png"), scene(n, 16, 16)), f"many/{n} copy.png")
    monkeypatch.setattr(build, "MOST_PICTURES", 40)
    user.open(report(imported, Path("many").resolve()))
    assert "sample of 40" in user.text("#remarks") and "65 files" in user.text("#totals")
    user.use("65 groups of copies")
    user.use("Last")
    assert "61 to 65 of 65" in user.text(".pages") and user.all(".absent")
    name = user.texts(".copies .name")[-1]
    user.use(f"Keep {name}")
    user.use("#list li:last-child a:has(.absent)")
    assert len(user.all(".nearest figure")) == 10
    user.use("Close")
    user.until(lambda: "picture" not in user.address())
    user.use("Clusters")
    size = int(user.text(".cards h3").split()[2].replace(",", ""))
    user.write("Label all for Cluster 1", "first", Keys.ENTER)
    user.browser.refresh()
    rows = user.download()
    assert len(rows) == 130 and actions(rows, name) == ["keep"]
    assert sum(row["label"] == "first" for row in rows.values()) == size
    assert len(open_source("decisions.csv").train) == 66


@everyone
def test_a_cluster_or_a_region_is_selected_seen_and_labelled(user, page):
    user.open(page)
    user.choose("#colour", "cluster")
    user.choose("#only", "2")
    user.use("#chosen a")
    names = user.texts(".grid .name")
    user.use(f"Include {names[0]}")
    user.write("Label for the ticked pictures", "mine", Keys.ENTER)
    assert f"mine {len(names) - 1}" in user.text(".counts")

    user.visit("")
    assert "mine" in user.texts("#legend span")
    # The left half has some pictures and not all, however the run has laid them out.
    size = user.find("#map").size
    if user.keyboard:
        user.write("#map", Keys.ARROW_LEFT * (size["width"] // 72))  # A step is about 36 px.
        user.use("Select all in view")
    else:
        user.use("Select a region")
        x, y = user.centre(user.find("#map"))
        left, reach = x - size["width"] / 2 + 4, size["height"] / 2 - 4
        user.point([(left, y - reach), (x, y + reach - 8), (x, y + reach)])
    count = int(re.fullmatch(r"(\d+) pictures? in this region", user.text("#list h2"))[1])
    assert 0 < count < 309
    user.write("Label for the ticked pictures", "here", Keys.ENTER)
    if user.all("#question[open]"):  # The region may overlap the cluster.
        user.use("Replace mine")
    assert f"here {count}." in user.text(".counts")


@pytest.mark.parametrize("user", ["keyboard"], indirect=True)
def test_copies_held_for_one_reason_are_settled_at_once_and_seen_before_the_download(user, album):
    user.open(album, "view=duplicates")
    assert f"To remove: {CHAT} files" in user.text("#totals")  # Their folder is no class.
    cause = "it is another version (mirrored)"
    user.use(f"{MIRRORED} copies ({MIRRORED} mirrored): {cause}")
    assert user.text("#list h2") == f"{MIRRORED} groups of copies"
    user.use(f"Keep these: {cause}")
    assert "review" not in {row["action"] for row in user.rows().values()}
    user.use("Undo")
    user.use(f"Remove these: {cause}")
    user.use("#totals a")
    first, *others = user.texts(".grid .name")
    assert len(others) + 1 == CHAT + MIRRORED
    user.use(f"Keep: {first}")
    assert user.texts(".grid .name") == others
    assert user.script("return document.activeElement.firstChild.alt") == others[0]
    assert {x for x, row in user.download().items() if row["action"] == "remove"} == set(others)
    assert user.downloaded == "our-album-decisions.csv"
