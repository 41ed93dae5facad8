"""The report in Chromium: on a desktop and a phone, by pointer and by keyboard alone."""

import csv
import re
import shlex
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest
from browsing import User, chromium
from selenium.webdriver import ActionChains, Keys
from support import scene, write, write_labelled

from instdisc_jax.cli import main

LABEL = "<img src=x onerror=alert(1)>"
HOSTILE = f"{LABEL}/=1+1 <b>&'x' \"#%,.png"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = write_labelled(tmp_path_factory.mktemp("report"), 1500, 0) / "train"
    odd = np.random.default_rng(0).integers(0, 2, (12, 36, 1), "u1").repeat(3, 2) * 255
    for name in HOSTILE, "=red/twin.png":
        write(root / name, odd)
    write(root / "red/big.png", scene(7, 96, 72))
    write(root / "red/small.jpg", scene(7, 48, 36))
    (root / "blue/2.png").rename(root / "green/misfiled.png")
    (root / "<i>empty.jpg").touch()
    (root / "IMG_1.CR2").touch()
    return root


@pytest.fixture(scope="module")
def page(folder, trained):
    out = folder.parent / "report.html"
    assert main(["eval", str(trained)]) == 0
    assert (
        main(["report", str(trained), f"--gallery={folder}", "--threshold=0.92", f"--out={out}"])
        == 0
    )
    return out.as_uri()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(params=["desktop pointer", "desktop keyboard", "phone pointer", "phone keyboard"])
def user(request, browser, page, cli):
    someone = User(browser, page, "phone" in request.param, "keyboard" in request.param)
    yield someone
    someone.assert_quiet()


def address(user):
    return {k: x[0] for k, x in parse_qs(user.script("return location.hash.slice(1)")).items()}


def test_the_verdict_and_the_lists(user):
    assert user.texts("#verdict summary")[0].startswith("Training worked")
    if user.phone:
        user.use("#verdict summary")
    user.until(lambda: "with raw pixels" in user.all("#verdict li")[0].text)

    user.use("#tabs [href*=outliers]")
    firsts = user.until(lambda: user.texts(".odd > :first-child .name"))
    assert len(set(firsts)) == 30 and len(user.all(".odd figure")) == 30 * 6
    assert len({HOSTILE, "=red/twin.png"} & set(user.texts(".odd .name"))) == 1
    user.use("#tabs [href*=labels]")
    user.until(lambda: "Labelled green, but 100% of the vote is for blue:" in user.texts("#list p"))
    assert "green/misfiled.png" in user.texts(".odd > :first-child .name")
    user.use("#tabs [href*=left-out]")
    reasons = ["<i>empty.jpg", "it is empty", "IMG_1.CR2", "CR2 files are not read as pictures"]
    assert user.until(lambda: user.texts("td")) == reasons
    user.use("#tabs [href*=training]")
    assert user.until(lambda: user.all("svg polyline")) and len(user.all("[alt='A view']")) == 35
    assert any("kNN against fresh embeddings" in x for x in user.texts("#list p"))


def test_a_picture_is_found_enlarged_copied_and_left_again(user, cli, trained, folder):
    user.write("#find", "1+1 <B")
    user.until(lambda: user.texts("#list .name") == [HOSTILE])
    user.use("#list figure a")
    assert user.until(lambda: user.texts("#path")) == [str(folder / HOSTILE)]
    assert user.script(
        "const x = document.getElementById('large'); await x.decode();"
        "return [x.naturalWidth, x.naturalHeight, x.width > 300]"
    ) == [36, 12, True]
    user.use("#copy")
    user.until(lambda: user.texts("#copy") == ["Copied"])
    assert user.script("return navigator.clipboard.readText()") == str(folder / HOSTILE)
    assert not user.all("b, i, [onerror]")

    user.use(".nearest figure:last-child a")
    user.until(lambda: address(user)["picture"] != HOSTILE)
    user.browser.refresh()
    (found,) = cli(
        "search", trained, address(user)["picture"], f"--gallery={folder}", "--k=11", "--json"
    ).json
    assert user.texts(".nearest .name") == [x["id"] for x in found["matches"][1:]]
    user.browser.back()
    user.until(lambda: user.texts("#path") == [str(folder / HOSTILE)])
    user.press(Keys.ESCAPE) if user.keyboard else user.use("#close")
    user.until(lambda: not user.all("dialog[open]"))
    assert user.texts("#list .name") == [HOSTILE] and "picture" not in address(user)


def test_the_map_zooms_pans_filters_and_opens(user):
    (canvas,) = user.all("#map")

    def counts():
        found = re.match(r"([\d,]+) of ([\d,]+)", user.texts("#status")[0])
        return [int(x.replace(",", "")) for x in found.groups()]

    def camera(before=None):
        def now():
            return [float(x) for x in address(user).get("at", "").split(",") if x]

        return user.until(lambda: now() != before and now())

    assert counts()[0] < counts()[1] == 1504
    assert float(canvas.get_attribute("data-tile")) >= (40 if user.phone else 24)
    assert (
        user.script(
            "return document.querySelectorAll('a, button, input, select, [tabindex]').length"
        )
        < 20
    )
    user.use("#zoom-all")
    whole, (x, y) = camera(), user.centre(canvas)
    if user.keyboard:
        user.write("#map", "+")
    elif user.phone:
        user.touch(*([(x - gap, y), (x + gap, y)] for gap in (40, 60, 80)))
    else:
        user.send("Input.dispatchMouseEvent", type="mouseWheel", x=x, y=y, deltaX=0, deltaY=-300)
    user.until(lambda: camera()[2] == pytest.approx(2 * whole[2], 0.02))
    near = camera()
    if user.keyboard:
        user.press(Keys.RIGHT, Keys.RIGHT)
    elif user.phone:
        user.touch([(x, y)], [(x - 40, y)], [(x - 80, y)])
    else:
        ActionChains(user.browser, 0).drag_and_drop_by_offset(canvas, -80, 0).perform()
    assert camera(near)[0] > near[0] and not user.all("dialog[open]")

    assert LABEL in user.texts("#legend span")
    user.choose("#colour", "folder")
    user.until(lambda: address(user).get("colour") == "folder")
    user.choose("#only", "blue")
    user.until(lambda: counts()[1] == 499)

    user.browser.get(f"{user.page}#picture=red/big.png")
    user.use("dialog .controls a")
    user.until(lambda: not user.all("dialog[open]") and address(user)["at"].endswith(",120"))
    user.use("#map")
    user.until(lambda: address(user).get("picture") == "red/big.png")


def test_choices_among_copies_outlive_a_reload_and_leave_as_the_commands_csv(user, cli):
    def download():
        user.use("#download")
        file = Path("duplicates.csv")
        content = user.until(lambda: file.exists() and file.read_bytes())
        file.unlink()
        return content

    user.use("#tabs [href*=duplicates]")
    captions = user.until(lambda: user.texts(".group:nth-of-type(2) figcaption"))
    assert re.fullmatch(r"red/big.png96 × 72, [\d,]+ bytesthe best Keep", captions[0])
    assert re.fullmatch(r"red/small.jpg48 × 36, [\d,]+ bytesresized Keep", captions[1])
    proposed = download()
    cli(*shlex.split(user.texts("#list code")[0])[1:])
    assert Path("duplicates.csv").read_bytes() == proposed and b'"\'=red/twin.png"' in proposed
    Path("duplicates.csv").unlink()

    for n in 1, 2, 1:  # The last one kept cannot be given up.
        user.use(f".group:nth-of-type(2) figure:nth-child({n}) input")
    user.until(lambda: user.all(".group:nth-of-type(2) :first-child input:not(:checked)"))
    user.browser.refresh()
    rows = csv.DictReader(download().decode("utf-8-sig").splitlines())
    assert [x["id"] for x in rows if x["action"] == "keep"] == ["'=red/twin.png", "red/small.jpg"]
