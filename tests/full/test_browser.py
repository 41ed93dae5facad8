"""The report in a browser: on a desktop and a phone, by pointer and by keyboard alone."""

import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from browsing import User, axe_source, start_browser
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from support import scene, write, write_labelled

from instdisc_jax.cli import main
from instdisc_jax.convert import importing
from instdisc_jax.data.sources import open_source
from instdisc_jax.report import build
from instdisc_jax.runs.snapshot import Pretrained, load

LABEL = "=<img src=x onerror=alert(1)>"
HOSTILE = "train/red/=1+1 <b>&'x' \"#%,.png"
BIG, SMALL = "train/red/big.png", "train/red/small.jpg"
MISFILED = {  # The right labels.
    f"{split}/{wrong}/{n}.png": right
    for split, numbers in (("train", (0, 1, 2)), ("val", (240, 241, 242)))
    for n, right, wrong in zip(
        numbers, ("red", "green", "blue"), ("green", "blue", "red"), strict=True
    )
}
JUNK = ["val/red/blank.png", "val/green/noise.png"]
LEAKS = {"train/red/leak.png": "val/red/243.png", "train/green/leak.png": "val/green/244.png"}
TWINS = "train/red/3.png", "train/blue/twin.png"
VIEWS = "duplicates leaks outliers labels clusters left-out training decisions".split()


def report(run, source, *flags):
    page = Path(f"{source}.html")
    assert main(["report", str(run), f"--gallery={source}", f"--out={page}", *flags]) == 0
    return page


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three classes, with wrong labels, junk, leaks, copies and files that are no pictures."""
    root = write_labelled(tmp_path_factory.mktemp("report") / "planted", 240, 60)
    for name, right in MISFILED.items():
        split, _, file = name.split("/")
        (root / split / right / file).rename(root / name)
    write(root / JUNK[0], np.full((24, 24, 3), 255, "u1"))
    write(
        root / JUNK[1],
        np.random.default_rng(0).integers(0, 2, (24, 24, 1), "u1").repeat(3, 2) * 255,
    )
    for copy, original in [*LEAKS.items(), TWINS[::-1]]:
        shutil.copy(root / original, root / copy)
    for name, seed, size in (BIG, 7, (96, 72)), (SMALL, 7, (48, 36)), (HOSTILE, 8, (36, 12)):
        write(root / name, scene(seed, *size) // 2 + np.array([100, 0, 0], "u1"))
    (root / "train/<i>empty.jpg").touch()
    (root / "train/IMG_1.CR2").touch()
    return root


@pytest.fixture(scope="module")
def page(folder, trained):
    assert main(["eval", str(trained)]) == 0
    return report(trained, folder)


@pytest.fixture(scope="module")
def album(tmp_path_factory, trained):
    """The report of an imported model on folders by event, which all hold every tint."""
    root = tmp_path_factory.mktemp("album")
    for n, path in enumerate(sorted(write_labelled(root / "all", 120, 0).rglob("*.png"))):
        event = root / "our album" / ("Holiday", "Wedding", "Holiday", "Zoo")[n % 4]
        event.mkdir(parents=True, exist_ok=True)
        path.rename(event / path.name)
    run = load(trained)
    settings = run.settings.replace({"data.source": ""})
    with mock.patch.object(importing, "read") as read:  # A real model takes long to compile.
        read.return_value = Pretrained(settings, run.params, run.stats, run.bank[:0])
        assert main(["import", "model.pt", f"--workdir={root}/model"]) == 0
    return report(root / "model", root / "our album")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with start_browser(downloads) as started:
        yield started, downloads


@pytest.fixture
def user(request, browser, page, cli):
    """Someone who has just opened the page, on a desktop with a mouse unless the test says."""
    kind = getattr(request, "param", "")
    someone = User(*browser, phone="phone" in kind, keyboard="keyboard" in kind)
    someone.open(page)
    yield someone
    someone.assert_quiet()
    someone.script("try { localStorage.clear() } catch {}")


everyone = pytest.mark.parametrize("user", ["mouse", "keyboard", "phone"], indirect=True)


def outcome(user, name):
    """Returns what the page says of the group that holds this picture."""
    text = "return arguments[0].closest('li').querySelector('.outcome').textContent"
    return user.script(text, user.find(f"Keep {name}"))


def actions(rows, *names):
    return [rows[name]["action"] for name in names]


def test_choices_made_in_two_tabs_both_stand(user, page):
    user.visit("view=duplicates")
    first = user.browser.current_window_handle
    user.browser.switch_to.new_window("tab")
    user.open(page, "view=duplicates")
    user.use(f"Keep {SMALL}")
    user.browser.close()
    user.browser.switch_to.window(first)
    user.use(f"Keep {TWINS[1]}")
    assert user.find(f"Keep {SMALL}").is_selected()
    user.browser.refresh()
    assert actions(user.download(), BIG, SMALL, *TWINS) == ["keep", "keep", "keep", "remove"]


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
def test_unticking_the_keeper_tells_what_the_group_is_left_with(user, folder):
    user.use("Duplicates")
    assert f"1 file, {(folder / SMALL).stat().st_size / 1000:.3g} kB" in user.text("#totals")
    user.use(f"Keep {BIG}")
    assert re.match(
        rf"Left with {SMALL} \(48 × 36.*original \(96 × 72.* not kept", outcome(user, BIG)
    )
    box = user.find("Download CSV").rect  # In sight, however far down the list we are.
    assert 0 < box["y"] - user.script("return scrollY") < user.script("return innerHeight")
    assert actions(user.download(), BIG, SMALL) == ["remove", "keep"]
    user.use("Undo")
    assert outcome(user, BIG).startswith(f"Left with {BIG}")
    user.use(f"Drop all: the group of {BIG}")
    assert "Nothing of this group is kept" in outcome(user, BIG)


def test_keeping_twins_with_different_labels_shows_the_conflict(user):
    user.visit("view=duplicates")
    reviews = ["Review: " in text for text in user.texts(".cards > li")]
    assert reviews == [True, True, True, False]
    assert any("its label is blue" in text for text in user.texts(".reason"))
    user.use(f"Keep {TWINS[1]}")
    assert "Conflict" not in outcome(user, TWINS[0])
    user.use(f"Keep {TWINS[1]}")
    assert "Conflict: the kept pictures are labelled red and blue" in outcome(user, TWINS[0])
    user.write(f"One label for the group of {TWINS[0]}", " RED ", Keys.ENTER)
    assert "Conflict" not in outcome(user, TWINS[0])
    assert user.download()[TWINS[1]]["label"] == "red"


def test_the_first_view_states_and_counts_leaks_and_links_to_each_list(user):
    assert re.match(r"308 pictures .* in 3 classes: 246 train, 62 val", user.text("#summary"))
    counts = user.texts("#attention a")
    assert counts[:3] == ["2 leaked pictures", "4 groups of copies", "3 groups to review"]
    for text in counts[1], counts[-1], counts[-2], counts[0]:
        user.use("Map")
        user.use(text)
        assert user.text("#list h2") == text
    assert "Leak: this picture is kept in" in outcome(user, "train/red/leak.png")
    user.use("Left out")
    assert user.texts("#list li") == [
        "train/<i>empty.jpg: it is empty",
        "train/IMG_1.CR2: CR2 files are not read as pictures",
    ]


def test_an_albums_folders_are_not_taken_for_classes(user, album):
    user.open(album)
    assert "always guessing the largest gives 50%" in user.text("#remarks")
    assert "right label" not in user.text("#verdict") and not user.all("#verdict.good")
    assert "Doubtful labels" not in user.texts("#tabs a")
    assert {row["label"] for row in user.download().values()} == {""}
    user.use("Use the folders as labels")
    assert {row["label"] for row in user.download().values()} == {"Holiday", "Wedding", "Zoo"}


def test_the_verdict_and_the_curve_give_the_same_losses(user):
    (figures,) = re.findall(r"The loss went (from .* to [\d.]+)\.", user.text("#verdict"))
    user.use("Training")
    assert f"Loss: {figures}" in user.texts(".chart figcaption")
    assert len(user.all("[alt='A view']")) == 35 and "kNN" in user.text("#list")


def test_an_imported_model_gives_the_collections_name_and_nothing_of_training(user, album):
    user.open(album, "view=training")
    assert user.browser.title == user.text("h1") == "our album"
    assert not re.search("step|epoch|sgd|training", user.text("header") + user.text("main"), re.I)


def test_find_takes_a_pasted_path_or_a_name_with_spaces_around_it(user, folder):
    for text in str(folder / BIG), "  big.png ", f'"C:\\elsewhere\\{BIG}"':
        user.visit("")
        user.script("document.getElementById('find').value = arguments[0]", text)
        user.write("#find", Keys.ENTER)
        assert user.texts("dialog[open] #path") == [str(folder / BIG)]
        user.use("Close")
        user.until(lambda: "picture" not in user.address())


def test_show_on_the_map_marks_the_picture(user):
    ring = """const map = document.getElementById("map");
    const copy = new OffscreenCanvas(map.width, 1).getContext("2d");
    copy.drawImage(map, 0, -Math.round(map.height / 2));
    const row = copy.getImageData(0, 0, map.width, 1).data;
    return row.filter((x, n) => x === 0x15 && row[n + 1] === 0x58 && row[n + 2] === 0xd6).length"""
    assert not user.script(ring)
    user.visit(f"view=outliers&picture={BIG}")
    user.use("Show on the map")
    assert user.script(ring) >= 6
    user.use("Zoom out")
    user.use("All")  # Where a tile stands for several pictures, it shows the marked one.
    user.use("Zoom out")
    assert user.text("#status").endswith(f"Marked: {BIG}")


def test_back_after_closing_a_picture_gives_the_view_before(user):
    user.use("Duplicates")
    user.use(BIG)
    user.use(".nearest figure:last-child a")
    user.browser.back()
    user.until(lambda: user.address().get("picture") == BIG)
    user.use(".nearest figure:last-child a")
    user.use("Close")
    user.until(lambda: user.address() == {"view": "duplicates"})
    user.browser.back()
    assert user.address() == {} and not user.all("dialog[open]")


def test_a_click_outside_a_picture_closes_it(user, page):
    user.open(page, f"picture={BIG}")
    user.use("#large")
    assert user.all("dialog[open]")
    user.point([(5, 300)])
    assert not user.all("dialog[open]") and user.address() == {}


def test_tabbing_through_the_duplicates_shows_the_focus_and_names_each_box(user):
    user.visit("view=duplicates")
    names = [box.accessible_name for box in user.all(".copies input")]
    assert len(set(names)) == 8 and f"Keep {SMALL}" in names
    for node in user.all(".cards > :first-child :is(figure > a, [type=checkbox])"):
        user.tab_to(node)
        # An inline link's outline would lie around an empty line, and not around its picture.
        shown = """const x = document.activeElement, style = getComputedStyle(x);
        return style.display !== "inline" && style.outlineStyle !== "none" && style.outlineWidth"""
        assert user.script(shown) == "3px"


def test_decisions_on_a_planted_set_change_it_as_decided_and_raise_accuracy(
    user, cli, trained, folder
):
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
    for name in *JUNK, *LEAKS, TWINS[1], SMALL:
        del expected[name.split("/")[0], str(folder / name)]
    assert labels("decisions.csv") == expected
    before, after = (
        cli("eval", trained, f"--data={x}", "--json").json["top1"]
        for x in (folder, "decisions.csv")
    )
    assert after > before + 4, (before, after)
    rows = cli("classify", trained, folder, "--gallery=decisions.csv", "--json").json
    assert {x["id"]: x["label"] for x in rows}.items() >= MISFILED.items()


def test_decisions_survive_a_rebuild_and_load_into_another_browser(user, trained, folder):
    root = shutil.copytree(folder, Path("grown").resolve())
    user.open(report(trained, root), "view=duplicates")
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
    user.open(report(trained, root))
    rows = user.download()
    names = BIG, SMALL, JUNK[0], "train/red/6.png", TWINS[0], "train/blue/00.png"
    assert actions(rows, *names) == ["remove", "keep", "drop", "keep", "keep", "keep"]
    assert rows[JUNK[0]]["label"] == f"'{LABEL}" and not user.all("[onerror]")

    user.script("localStorage.clear()")
    user.browser.refresh()
    assert user.download() != rows
    assert "Not in this report: 1 row." in user.load("old.csv")
    assert user.download() == rows
    Path("edited.csv").write_text(f"Path;Label;Action\n{root / BIG};;keep\n{JUNK[1]};tiny;remove\n")
    assert user.load("edited.csv") == "Loaded decisions on 1 picture."
    assert actions(user.download(), BIG, JUNK[1]) == ["remove", "drop"]
    Path("other.csv").write_text("a,b\n1,2\n")
    assert "names no picture" in user.load("other.csv")


def test_a_thousand_groups_in_a_report_that_shows_a_sample(user, trained, monkeypatch):
    for n in range(1000):
        shutil.copy(write(Path(f"many/{n}.png"), scene(n, 16, 16)), f"many/{n} copy.png")
    monkeypatch.setattr(build, "MOST_PICTURES", 200)
    user.open(report(trained, Path("many").resolve()))
    assert "sample of 200" in user.text("#remarks") and "1,000 files" in user.text("#totals")
    user.use("1,000 groups of copies")
    user.use("Last")
    assert "981 to 1,000 of 1,000" in user.text(".pages") and user.all(".absent")
    name = user.texts(".copies .name")[-1]
    user.use(f"Keep {name}")
    user.use("Clusters")
    size = int(user.text(".cards h3").split()[2].replace(",", ""))
    user.write("Label all for Cluster 1", "first", Keys.ENTER)
    user.browser.refresh()
    rows = user.download()
    assert len(rows) == 2000 and actions(rows, name) == ["keep"]
    assert sum(row["label"] == "first" for row in rows.values()) == size
    assert len(open_source("decisions.csv").train) == 1001


@everyone
def test_a_cluster_or_a_region_is_selected_seen_and_labelled(user):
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
    assert 0 < count < 308
    user.write("Label for the ticked pictures", "here", Keys.ENTER)
    assert f"here {count}." in user.text(".counts")


def test_a_comparison_marks_only_what_differs_in_copies_from_another_set(user, trained):
    picture = scene(1, 240, 180)
    write(Path("ours/a.png"), picture)
    write(Path("theirs/mirrored.png"), picture[:, ::-1])
    picture[20:32, 20:32] = 255 * (picture[26, 26] < 128)
    write(Path("theirs/a.png"), picture)
    user.open(report(trained, Path("ours").resolve(), "--against=theirs"), "view=duplicates")
    for name, changed in ("mirrored.png", 0), ("a.png", 100 * 12**2 / (240 * 180)):
        user.visit("view=duplicates")
        user.use(f"Compare {name} with the original")
        share = re.findall(r"([\d.]+)%", user.until(lambda: user.text("#difference")))[0]
        assert float(share) == pytest.approx(changed, rel=0.5)  # WebP blurs the edge.
    assert user.find(".pair img").size["width"] > 300
    user.use(".pair figure:nth-child(2) input")
    user.use("Close")
    assert actions(user.download(), "a.png") == ["keep"]
    theirs = user.download("Download --against CSV", "decisions-against.csv")["a.png"]
    assert (theirs["action"], theirs["path"]) == ("remove", str(Path("theirs/a.png").resolve()))


def test_a_picture_is_found_enlarged_and_copied(user, folder):
    user.write("#find", "1+1 <B")
    assert user.texts("#list .name") == [HOSTILE]
    user.use(HOSTILE)
    user.use("Copy path")
    user.until(lambda: "Copied" in user.text("dialog"))
    assert user.script("return navigator.clipboard.readText()") == str(folder / HOSTILE)
    assert len(user.all(".nearest img")) == 10 and not user.all("b, i")
    user.press(Keys.ESCAPE)
    user.until(lambda: "picture" not in user.address())
    assert user.texts("#list .name") == [HOSTILE]


@everyone
def test_the_map_zooms_pans_filters_and_opens(user):
    def camera(before=None):
        def now():
            return [float(x) for x in user.address().get("at", "").split(",") if x]

        return user.until(lambda: now() != before and now())

    canvas = user.find("#map")
    assert float(canvas.get_attribute("data-tile")) >= (40 if user.phone else 24)
    user.use("All")
    whole, (x, y) = camera(), user.centre(canvas)
    if user.keyboard:
        user.write("#map", "+")
    elif user.phone:
        user.point(*([(x + side * gap, y) for gap in (40, 60, 80)] for side in (-1, 1)))
    else:
        origin = ScrollOrigin.from_element(canvas)
        ActionChains(user.browser).scroll_from_origin(origin, 0, -300).perform()
    user.until(lambda: camera()[2] > 1.5 * whole[2])
    near = camera()
    if user.keyboard:
        user.press(Keys.RIGHT, Keys.RIGHT)
    else:
        user.point([(x, y), (x - 40, y), (x - 80, y)])
    assert camera(near)[0] > near[0] and not user.all("dialog[open]")
    user.choose("#only", "blue")
    assert " of 101 pictures" in user.text("#status")

    user.visit(f"picture={BIG}")
    user.use("Show on the map")
    user.use("#map")
    user.until(lambda: user.address().get("picture") == BIG)


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    return axe_source(tmp_path_factory.mktemp("axe"))


@pytest.mark.parametrize("user", ["desktop", "phone"], indirect=True)
def test_axe_finds_nothing_serious_in_any_view(user, axe):
    check = """const {violations} = await axe.run({resultTypes: ["violations"]});
    return violations.filter((x) => ["serious", "critical"].includes(x.impact))
      .map((x) => `${x.id}: ${x.nodes[0].html}`)"""
    user.browser.execute_script(f"(function () {{ {axe} }}).call(window)")
    user.script("document.getElementById('verdict').open = true")
    addresses = ["", *(f"view={name}" for name in VIEWS), f"picture={BIG}", f"compare={SMALL}"]
    addresses += ["view=found&find=big", "view=selection&colour=label&only=red&page=9"]
    found = {}
    for address in addresses:
        user.visit(address)
        # Later items repeat the first few, and would only take time.
        user.script("document.querySelectorAll('#list li:nth-child(n+5)').forEach(x => x.remove())")
        found[address] = user.script(check)
        assert user.script("return document.documentElement.scrollWidth") <= user.width
    assert not any(found.values()), found
