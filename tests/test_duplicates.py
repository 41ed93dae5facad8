"""People delete on its word."""

import csv
import shutil

import pytest
from hard import COPIES, PHOTO, text, write_copies, write_distinct
from support import scene, write

import instdisc_jax
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.gallery import store


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_kind_of_copy_is_found_and_named_and_no_look_alike(cli, trained, tmp_path):
    folder = write_distinct(write_copies(tmp_path / "photos"))
    before, command = sorted(folder.iterdir()), ("duplicates", trained, "--gallery=photos")
    lines = cli(*command, "--out=copies.csv").out.splitlines()
    first, *others = rows("copies.csv")
    size = (folder / "original.png").stat().st_size
    assert list(first.values()) == [
        *("1", "keep", "original.png", "", "400", "300", str(size), str(folder / "original.png")),
        "",
    ]
    assert lines[0] == f"keep    original.png  (400 × 300, {size:,} bytes)"
    assert {x["id"]: x["kind"] for x in others} == {k: kind for k, (_, kind) in COPIES.items()}
    assert {(x["group"], x["action"]) for x in others} == {("1", "remove"), ("1", "review")}
    (exact,) = cli(*command, "--threshold=1", "--json").json
    assert {"original.png", "original copy.png"} <= set(exact) and "rough.jpg" not in exact
    assert sorted(folder.iterdir()) == before
    assert "at most 1" in cli(*command, "--threshold=90", status=2).err


def test_a_chain_of_copies_is_no_group(cli, trained, tmp_path):
    """Each is a crop of the one before, and the last has under half of the first."""
    for n in range(4):
        (tmp_path / "photos").mkdir(exist_ok=True)
        PHOTO.crop((22 * n, 17 * n, 400 - 22 * n, 300 - 17 * n)).save(tmp_path / f"photos/{n}.png")
    groups = cli("duplicates", trained, "--gallery=photos", "--json").json
    assert groups[0][:2] == ["0.png", "1.png"] and "3.png" not in groups[0]


def test_a_cropped_page_is_found_among_many_of_its_layout(cli, trained, tmp_path):
    (tmp_path / "pages").mkdir()
    for n in range(30):
        text(n, (620, 880), 40).save(tmp_path / f"pages/{n}.png")
    for n, box in enumerate([(45, 20, 600, 815), (15, 65, 585, 850), (48, 50, 590, 830)]):
        text(n, (620, 880), 40).crop(box).save(tmp_path / f"pages/{n} cut.jpg", quality=90)
    groups = cli("duplicates", trained, "--gallery=pages", "--json").json
    assert groups == [[f"{n}.png", f"{n} cut.jpg"] for n in range(3)]


def test_many_copies_of_one_picture_make_one_group(cli, trained, tmp_path):
    for n in range(36):
        image = scene(0, 64 + n, 48 + n)
        write(tmp_path / f"photos/{n}.png", image[:, ::-1] if n % 3 else image)
    (group,) = cli("duplicates", trained, "--gallery=photos", "--json").json
    assert len(group) == 36 and group[0] == "35.png"


def test_against_finds_leaks_and_never_offers_a_link_for_removal(cli, trained, tmp_path):
    for name, seed in {"train/a": 0, "train/b": 1, "train/b2": 1, "train/c": 2}.items():
        write(tmp_path / f"data/{name}.png", scene(seed))
    for name, seed in {"val/leak": 0, "val/own": 3, "val/own2": 3}.items():
        write(tmp_path / f"data/{name}.png", scene(seed, 128, 96)[:, ::-1])
    command = "duplicates", trained, "--against=data/val", "--json"
    assert cli(*command, "--gallery=data").json == [["train/a.png", "leak.png"]]
    (tmp_path / "data/val/link.png").symlink_to("../train/c.png")
    cli(*command, "--gallery=data/train", "--out=leaks.csv")
    found = [(x["id"], x["action"]) for x in rows("leaks.csv")]
    assert found == [
        ("a.png", "keep"),
        ("leak.png", "review"),
        ("c.png", "keep"),
        ("link.png", "keep"),
    ]
    assert "different set" in cli(*command, "--gallery=data/val", status=2).err


def test_a_file_that_goes_while_comparing_is_no_copy(trained, tmp_path):
    write(tmp_path / "photos/a.png", scene(0))
    write(tmp_path / "photos/b.jpg", scene(0))
    found = store.of(instdisc_jax.load(trained), str(tmp_path / "photos"))
    assert len(duplicates.groups(found)) == 1
    (tmp_path / "photos/a.png").unlink()
    assert duplicates.groups(found) == []


@pytest.mark.parametrize("name", ['=cmd|"x",1.png', "+1.png", "-1.png", "@a.png", "\t=1.png"])
def test_a_name_stays_text_in_a_spreadsheet(cli, trained, tmp_path, name):
    shutil.copy(write(tmp_path / "photos/a.png", scene(0)), tmp_path / "photos" / name)
    cli("duplicates", trained, "--gallery=photos", "--out=copies.csv")
    assert {x["id"] for x in rows("copies.csv")} == {"a.png", "'" + name}
