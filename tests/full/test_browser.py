"""Exploring the report in a browser: on a desktop and a phone, by pointer and by keyboard alone."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from browsing import actions, axe_source, everyone
from planted import BIG, HOSTILE, SMALL, TWINS
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

VIEWS = "duplicates leaks outliers labels clusters left-out training decisions removals".split()


def test_the_first_view_states_and_counts_leaks_and_links_to_each_list(user, page):
    user.open(page)
    assert re.match(r"309 pictures .* in 3 classes: 247 train, 62 val", user.text("#summary"))
    counts = user.texts("#attention a")
    assert counts[2:4] == ["4 groups of copies", "3 groups to review"]
    for text in counts[2], counts[4], "3 files left out", "2 leaked pictures":
        user.use("Map")
        user.use(text)
        assert user.text("#list h2") == text
    assert "Leak: this picture is kept in" in user.outcome("train/red/leak.png")
    user.use("Left out")
    assert user.texts("#list li") == [
        "train/<i>empty.jpg: it is empty",
        "train/IMG_1.CR2: CR2 files are not read as pictures",
        "train/red/cut.jpg: it is damaged or cut short",
    ]


def test_an_inspectors_heat_maps_stand_beside_their_pictures(user, cli, imported, folder):
    run = shutil.copytree(imported, "run")
    cli("outliers", run, folder, f"--against={folder}")
    cli("report", run, f"--gallery={folder}", "--out=page.html")
    user.open(Path("page.html").resolve(), "view=outliers")
    assert "the inspection." in user.texts(".why")[0]
    assert user.script("return document.querySelector('.heat').decode().then(() => true)")


def test_an_albums_folders_are_not_taken_for_classes(user, album):
    user.open(album)
    assert "always guessing the largest gives 5" in user.text("#remarks")
    assert "right label" not in user.text("#verdict") and user.all("#verdict.weak")
    assert "Doubtful labels" not in user.texts("#tabs a")
    assert {row["label"] for row in user.rows().values()} == {""}
    user.use("Use the folders as labels")
    assert {row["label"] for row in user.rows().values()} == {"Holiday", "Wedding", "Zoo", "chat"}


def test_the_charts_have_a_scale_and_say_why_the_verdict_differs(user, page):
    user.open(page, "view=training")
    assert "loss" not in user.text("#verdict")  # It was trained on other pictures.
    ends = re.fullmatch("Loss: from (.*) to (.*)", user.text(".chart figcaption")).groups()
    low, middle, high = map(float, user.texts(".chart:first-child .tick"))
    assert low < middle < high and all(low <= float(x) <= high for x in ends)
    assert sum("so its figure differs" in text for text in user.texts(".chart p")) == 2
    assert len(user.all("[alt='A view']")) == 35 and "kNN" in user.text("#list")


def test_an_imported_model_gives_the_collections_name_and_nothing_of_training(user, album):
    user.open(album, "view=training")
    assert user.browser.title == user.text("h1") == "our album"
    assert not re.search("step|epoch|sgd|training", user.text("header") + user.text("main"), re.I)


def paste(user, text):
    """Returns the path of the picture that opens, or else the list's entries."""
    user.script("document.getElementById('find').value = arguments[0]", text)
    user.write("#find", Keys.ENTER)
    if opened := user.texts("dialog[open] #path"):
        user.use("Close")
        user.until(lambda: "picture" not in user.address())
    return opened or user.texts("#list :is(.name, li > p)")


def test_find_takes_a_path_however_it_is_pasted_and_never_opens_a_namesake(user, page, folder):
    user.open(page, "view=left-out")
    path = str(folder / HOSTILE)
    escaped = re.sub(r"([^\w/.])", r"\\\1", path)
    for text in f'"{path}"', "  1+1 <b> ", (folder / HOSTILE).as_uri(), escaped, shlex.quote(path):
        assert paste(user, text) == [path], text
    for text in f"/backup/planted/{BIG}", f"C:\\elsewhere\\{BIG}":
        assert paste(user, text) == [], text
    cut = "train/red/cut.jpg"
    assert paste(user, str(folder / cut)) == [f"{cut} was left out: it is damaged or cut short."]


def test_find_gives_every_file_of_a_name(user, against):
    user.open(against)
    assert paste(user, "a.png") == ["a.png", "sub/a.png"]


def test_back_returns_from_a_picture_that_was_opened_by_its_address(user, page):
    user.open(page, f"view=left-out&picture={BIG}")
    user.use(".nearest figure:last-child a")
    user.browser.back()
    user.until(lambda: user.address().get("picture") == BIG)
    user.browser.back()
    user.until(lambda: user.address() == {"view": "left-out"})
    assert not user.all("dialog[open]") and user.text("#list h2") == "3 files left out"


def test_show_on_the_map_marks_the_picture(user, page):
    user.open(page)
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


def test_back_after_closing_a_picture_gives_the_view_before(user, page):
    user.open(page)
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
    user.tap(5, 300)
    user.until(lambda: not user.all("dialog[open]") and user.address() == {})


def test_tabbing_through_the_duplicates_shows_the_focus_and_names_each_box(user, page):
    user.open(page, "view=duplicates")
    names = [box.accessible_name for box in user.all(".copies input")]
    assert len(set(names)) == 9 and f"Keep {SMALL}" in names
    for node in user.all(".cards > :first-child :is(figure > a, [type=checkbox])"):
        user.tab_to(node)
        # An inline link's outline would lie around an empty line, and not around its picture.
        shown = """const x = document.activeElement, style = getComputedStyle(x);
        return style.display !== "inline" && style.outlineStyle !== "none" && style.outlineWidth"""
        assert user.script(shown) == "3px"


def test_a_comparison_marks_what_differs_zooms_and_tells_of_further_pages(user, against):
    user.open(against, "view=leaks")
    for name, changed in ("mirrored.png", 0), ("scan.tif", 0), ("altered.png", 12**2 / 432):
        user.visit("view=leaks")
        user.use(f"Compare {name} with the original")
        share = re.findall(r"([\d.]+)%", user.until(lambda: user.text("#difference")))[0]
        assert float(share) == pytest.approx(changed, rel=0.5)  # WebP blurs the edge.
        assert ("has 2 pages or frames" in user.text("#content")) == (name == "scan.tif")
    width = user.find(".pair img").size["width"]
    user.find("#zoom").send_keys(Keys.RIGHT * 3)
    assert user.find(".pair img").size["width"] > 3.5 * width > 1000
    user.script("document.querySelector('.pane').scrollLeft = 50")
    places = "return [...document.querySelectorAll('.pane')].map((x) => x.scrollLeft)"
    user.until(lambda: user.script(places) == pytest.approx([50] * 3, abs=2))


def test_copies_in_the_other_set_are_leaks_and_the_held_out_ones_stay(user, against):
    user.open(against)
    assert user.text("#attention a") == "3 leaked pictures" and "0 files" in user.text("#totals")
    assert "copies" not in user.text("#attention") and "Duplicates" not in user.text("#tabs")
    user.use("Leaks")
    assert "Leak: this picture is kept in ours and theirs" in user.outcome("a.png")
    user.use("Keep only held-out, in every group")
    ours, theirs = user.download(), user.download("Download --against CSV")
    assert actions(ours, "a.png", "sub/a.png") == ["remove", "keep"]
    assert {row["action"] for row in theirs.values()} == {"keep"}
    assert theirs["scan.tif"]["path"] == str(against.parent / "theirs/scan.tif")
    assert user.downloaded == "theirs-decisions.csv"


@pytest.mark.parametrize("user", ["desktop", "phone"], indirect=True)
def test_the_first_screen_shows_pictures_and_what_their_colours_mean(user, page, album):
    in_sight = """const bar = document.querySelector("footer").getBoundingClientRect().top;
    return [...document.querySelectorAll(arguments[0])].map((x) => x.getBoundingClientRect())
      .map((x) => Math.max(Math.min(x.bottom, bar) - x.top, 0) / x.height)"""
    for each in album, page:  # The album has a poor verdict, and a remark.
        user.open(each)
        legend, previews = (user.script(in_sight, x) for x in ("#legend span", "#attention img"))
        assert len(legend) > 1 and set(legend) == {1} and previews[0] == 1
        assert user.script(in_sight, "#map")[0] > 0.85 and int(user.text("#status").split()[0]) >= 8
    if user.phone:  # A finger on the map scrolls the page.
        user.point([(200, y) for y in range(560, 380, -30)])
        user.until(lambda: user.script("return scrollY") > 50)


def test_a_filter_never_leaves_a_blank_map(user, page):
    user.open(page, "at=0,0,320")
    for label in "red", "green", "blue":
        user.choose("#only", label)
        assert int(user.text("#status").split()[0]) > 20 and user.all("#blank[hidden]")
        user.use("Zoom in", times=5)
    user.visit("only=a label that is gone")
    user.use("Show pictures")
    assert " of 309 pictures" in user.text("#status") and user.all("#blank[hidden]")


def test_a_picture_is_found_enlarged_and_copied(user, page, folder):
    user.open(page)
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
def test_the_map_zooms_pans_filters_and_opens(user, page):
    user.open(page)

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
def test_axe_finds_nothing_serious_in_any_view(user, page, axe):
    user.open(page)
    check = """const {violations} = await axe.run({resultTypes: ["violations"]});
    return violations.filter((x) => ["serious", "critical"].includes(x.impact))
      .map((x) => `${x.id}: ${x.nodes[0].html}`)"""
    user.browser.execute_script(f"(function () {{ {axe} }}).call(window)")
    user.script("document.getElementById('verdict').open = true")
    addresses = ["", *(f"view={name}" for name in VIEWS), f"picture={BIG}", f"compare={SMALL}"]
    addresses += ["view=found&find=big", "view=selection&colour=label&only=red&page=9"]
    user.use("Duplicates")
    user.use(f"Drop all: the group of {TWINS[0]}")
    found = {}
    for address in addresses:
        user.visit(address)
        # Later items repeat the first few, and would only take time.
        user.script("document.querySelectorAll('#list li:nth-child(n+5)').forEach(x => x.remove())")
        found[address] = user.script(check)
        assert user.script("return document.documentElement.scrollWidth") <= user.width
    user.visit("view=decisions")
    user.use("Withdraw all my decisions")
    found["a question"] = user.script(check)
    assert not any(found.values()), found
