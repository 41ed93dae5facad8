"""People delete on its word."""

import csv
import dataclasses
import itertools
import os

import numpy as np
import pytest
from costly import photo, write_costly
from hard import COPIES, PHOTO, text, write_copies, write_distinct
from support import scene, write

import instdisc_jax
from instdisc_jax.api.run import load
from instdisc_jax.duplicates import decide
from instdisc_jax.duplicates import groups as duplicates


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def grouped(rows):
    return [[x["id"] for x in own] for _, own in itertools.groupby(rows, lambda x: x["group"])]


@pytest.fixture(scope="module")
def gallery(trained):
    run = load(trained)
    return lambda source: run.gallery(source)


def verdicts(found, **options):
    table = duplicates.table(duplicates.groups(found, **options))
    return {row["id"]: (row["action"], row["reason"]) for row in table}


def test_only_what_holds_nothing_of_its_own_is_removed_and_the_original_is_kept(gallery, tmp_path):
    expected = write_costly(tmp_path / "photos")
    found = verdicts(gallery(tmp_path / "photos"))
    assert found.keys() == expected.keys()
    wrong = {
        name: found[name]
        for name, (action, words) in expected.items()
        if found[name][0] != action or words not in found[name][1]
    }
    assert wrong == {}


def test_a_copy_in_another_split_or_with_another_listed_label_is_for_review(gallery, tmp_path):
    rows = "a.png,cat,train", "a2.png,cat,train", "b2.png,dog,train", "c2.png,cat,test"
    for row in rows:
        photo(0).save(tmp_path / row.split(",")[0])
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    found = gallery(tmp_path / "list.csv")
    unsure = dataclasses.replace(found.dataset, ambiguity="Two readings.")
    action, reason = verdicts(gallery(unsure))["a2.png"]
    assert action == "review" and "ambiguous" in reason
    assert verdicts(found) == {
        "a.png": ("keep", ""),
        "a2.png": ("remove", "a.png has the same bytes"),
        "b2.png": ("review", "its label is dog, and the kept one's is cat"),
        "c2.png": ("review", "it is in the split test, and the kept one in train"),
    }


def test_a_link_out_of_the_gallery_does_not_stand_in_for_a_file(gallery, tmp_path):
    for name in "elsewhere.png", "theirs/a.png":
        write(tmp_path / name, scene(0))
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours/a.png").symlink_to("../elsewhere.png")
    ((_, copy),) = duplicates.groups(gallery(tmp_path / "ours"), 0.9, gallery(tmp_path / "theirs"))
    assert copy.action == "review" and "leads out" in copy.reason


def test_rows_of_an_array_are_removed_only_if_equal(gallery, tmp_path):
    images = np.stack([scene(0, 32, 32)] * 3)
    images[2, 9, 9] ^= 1
    np.savez(tmp_path / "arrays.npz", images=images)
    found = verdicts(gallery(tmp_path / "arrays.npz"))
    assert [action for action, _ in found.values()] == ["keep", "remove", "review"]


def test_nothing_is_removed_on_what_the_gallery_remembers(gallery, tmp_path, monkeypatch):
    first, second = (write(tmp_path / f"photos/{name}.bmp", scene(0)) for name in "ab")
    write(tmp_path / "photos/c.jpg", scene(0))
    found, status = gallery(tmp_path / "photos"), second.stat()
    assert [action for action, _ in verdicts(found).values()] == ["keep", "remove", "remove"]
    (tmp_path / "photos").rename(tmp_path / "away")
    gone = verdicts(gallery(tmp_path / "photos"))
    (tmp_path / "away").rename(tmp_path / "photos")
    assert [action for action, _ in gone.values()] == ["keep", "review", "review"]

    write(second, scene(1))
    os.utime(second, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(verdicts(found)) == ["a.bmp", "c.jpg"]
    with monkeypatch.context() as patch:
        patch.setattr(decide, "MAX_PIXELS", 1000)
        assert "not compared at full size" in verdicts(found)["c.jpg"][1]
    with monkeypatch.context() as patch:  # It goes at the last moment.
        patch.setattr(decide, "may_be_original", lambda *_: first.unlink() or True)
        assert verdicts(found)["c.jpg"] == ("review", "it or the kept one cannot be read now")
    assert verdicts(found) == {}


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
    removed = {x["id"] for x in others if x["action"] == "remove"}
    assert removed == {"a_thumbnail.jpg", "original copy.png", "rough.jpg", "squashed.jpg"}
    assert any(x.endswith("bytes, turned): it is another version (turned)") for x in lines)
    (exact,) = grouped(cli(*command, "--threshold=1", "--json").json)
    assert {"original.png", "original copy.png"} <= set(exact) and "rough.jpg" not in exact
    assert sorted(folder.iterdir()) == before
    assert "at most 1" in cli(*command, "--threshold=90", status=2).err


def test_a_chain_of_copies_is_no_group(cli, trained, tmp_path):
    """Each is a crop of the one before, and the last has under half of the first."""
    for n in range(4):
        (tmp_path / "photos").mkdir(exist_ok=True)
        PHOTO.crop((22 * n, 17 * n, 400 - 22 * n, 300 - 17 * n)).save(tmp_path / f"photos/{n}.png")
    groups = grouped(cli("duplicates", trained, "--gallery=photos", "--json").json)
    assert groups[0][:2] == ["0.png", "1.png"] and "3.png" not in groups[0]


def test_a_cropped_page_is_found_among_many_of_its_layout(cli, trained, tmp_path):
    (tmp_path / "pages").mkdir()
    for n in range(30):
        text(n, (620, 880), 40).save(tmp_path / f"pages/{n}.png")
    for n, box in enumerate([(45, 20, 600, 815), (15, 65, 585, 850), (48, 50, 590, 830)]):
        text(n, (620, 880), 40).crop(box).save(tmp_path / f"pages/{n} cut.jpg", quality=90)
    groups = grouped(cli("duplicates", trained, "--gallery=pages", "--json").json)
    assert groups == [[f"{n}.png", f"{n} cut.jpg"] for n in range(3)]


def test_many_copies_of_one_picture_make_one_group(cli, trained, tmp_path):
    for n in range(36):
        image = scene(0, 64 + n, 48 + n)
        write(tmp_path / f"photos/{n}.png", image[:, ::-1] if n % 3 else image)
    (group,) = grouped(cli("duplicates", trained, "--gallery=photos", "--json").json)
    assert len(group) == 36 and group[0] == "35.png"


def test_against_finds_leaks_and_never_offers_a_link_for_removal(cli, trained, tmp_path):
    for name, seed in {"train/a": 0, "train/b": 1, "train/b2": 1, "train/c": 2}.items():
        write(tmp_path / f"data/{name}.png", scene(seed))
    for name, seed in {"val/leak": 0, "val/own": 3, "val/own2": 3}.items():
        write(tmp_path / f"data/{name}.png", scene(seed, 128, 96)[:, ::-1])
    command = "duplicates", trained, "--against=data/val", "--json"
    assert grouped(cli(*command, "--gallery=data").json) == [["train/a.png", "leak.png"]]
    write(tmp_path / "data/val/same.png", scene(0))
    (tmp_path / "data/val/link.png").symlink_to("../train/c.png")
    cli(*command, "--gallery=data/train", "--out=leaks.csv")
    found = [(x["id"], x["action"]) for x in rows("leaks.csv")]
    assert found == [
        ("a.png", "keep"),
        ("leak.png", "review"),
        ("same.png", "remove"),
        ("c.png", "keep"),
        ("link.png", "keep"),
    ]
    assert "different set" in cli(*command, "--gallery=data/val", status=2).err


def test_json_has_pythons_rows_and_out_replaces_no_decisions(cli, trained, tmp_path):
    for name in "a.png", "b.png", "c.png":
        write(tmp_path / "photos" / name, scene(0))
    (tmp_path / "photos/c.AAE").touch()
    command, file = ("duplicates", trained, "--gallery=photos", "--out=x.csv"), tmp_path / "x.csv"
    printed = cli(*command, "--json").json
    assert printed == instdisc_jax.load(trained).gallery("photos").duplicates()
    assert [x["action"] for x in printed] == ["keep", "remove", "review"]
    cli(*command)  # Its own proposals are made again.
    for decisions in (
        file.read_bytes().replace(b'"review"', b'"keep"'),
        file.read_bytes().replace(b'"remove"', b'"review"'),
        b'"path","label","action"\r\n"photos/a.png","","keep"\r\n"photos/b.png","","drop"\r\n',
        "id;score;verdict\r\na.png;0,3;Keep\r\n".encode("utf-16"),
    ):
        file.write_bytes(decisions)
        assert "holds decisions" in cli(*command, status=2).err
        assert file.read_bytes() == decisions


def test_a_name_stays_text_in_a_spreadsheet(cli, trained, tmp_path):
    names = '=cmd|"x",1.png', "+11.png", "-11.png", "@ab.png", "\t=1.png"
    for name in names:
        write(tmp_path / "photos" / name, scene(0))
    write(tmp_path / "photos/=.png", scene(0))
    cli("duplicates", trained, "--gallery=photos", "--out=copies.csv")
    first, *others = rows("copies.csv")
    assert {x["id"] for x in others} == {"'" + name for name in names}
    assert {x["reason"] for x in others} == {f"{first['id']} has the same bytes"}
    assert first["id"] == "'=.png"
