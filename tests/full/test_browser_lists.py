"""Loading edited lists of decisions, which the page must read as the commands do."""

import csv
import re
from pathlib import Path

import pytest
from planted import BIG, HOSTILE, LEAKS, MIDDLE, PLAIN, SMALL, TWINS
from selenium.webdriver import Keys

from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import InputError

A, B, C, HELD_OUT = PLAIN
LEAK = next(iter(LEAKS))


def save(rows, edits=(), encoding="utf-8-sig", **dialect):
    """Writes the rows as a spreadsheet would, with edits of an id, a column and a value."""
    rows = {name: dict(row) for name, row in rows.items()}
    for name, column, value in edits:
        rows[name][column] = value
    with open("edited.csv", "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, next(iter(rows.values())), **dialect)
        writer.writeheader()
        writer.writerows(rows.values())
    return "edited.csv"


def in_page(user):
    kept = (row for row in user.rows().values() if row["action"] in ("keep", "review"))
    return {row["path"]: (row["label"], row["split"]) for row in kept}


def in_commands(file):
    """Returns the label and split of each picture, from the reader that `eval` uses."""
    dataset = open_source(file)
    classes = [*dataset.classes, ""]
    return {
        path: (classes[label], name)
        for name, split in dataset.splits.items()
        for path, label in zip(split.ids, split.labels(), strict=True)
    }


@pytest.fixture
def rows(user, page):
    """A download, in which one picture has been given the label 007."""
    user.open(page, f"view=left-out&picture={C}")
    user.write(f"Label for {C}", "007", Keys.ENTER)
    user.visit("view=left-out")
    return user.rows()


def test_the_last_edit_of_a_row_stands(user, rows):
    user.load(save(rows, [(A, "action", "remove"), (B, "label", "red"), (BIG, "action", "drop")]))
    assert user.actions(A, BIG, MIDDLE) == ["drop", "drop", "keep"]
    assert user.rows()[B]["label"] == "red"
    assert user.load(save(rows)) == "Loaded decisions on 5 pictures."
    assert user.rows() == rows


def test_an_older_file_replaces_later_decisions_only_when_the_user_says_so(user, rows):
    user.use("Duplicates")
    user.use(f"Keep {SMALL}")
    file = save(rows, [(A, "action", "drop"), (C, "label", "red")])
    for answer, expected in [
        ("Cancel", ["keep", "keep", "007"]),
        ("Keep mine", ["keep", "drop", "007"]),
        ("Take the file's", ["remove", "drop", "red"]),
    ]:
        user.load(file, answer)
        assert [*user.actions(SMALL, A), user.rows()[C]["label"]] == expected


# Edits; what becomes of some pictures, with None if left out; and words of the page's answer.
AWKWARD = [
    (
        [(A, "action", "Drop"), (B, "action", "REMOVE"), (HOSTILE, "action", "remove ")]
        + [(HELD_OUT, "action", "delete"), (SMALL, "action", ""), (MIDDLE, "action", "remvoe")],
        {A: None, B: None, HOSTILE: None, HELD_OUT: None, SMALL: "red train", MIDDLE: "red train"},
        r"Row \d+: “remvoe” is not keep",
    ),
    (
        [(BIG, "action", "drop"), (TWINS[0], "action", "remove"), (LEAK, "action", "remove")],
        {BIG: None, MIDDLE: "red train", SMALL: None, TWINS[0]: None, TWINS[1]: "blue train"},
        f"kept in the place of {BIG}",
    ),
    (
        [(BIG, "action", "remove"), (SMALL, "action", "keep")],
        {MIDDLE: None, SMALL: "red train"},
        "",
    ),
    ([(x, "action", "drop") for x in (BIG, MIDDLE, SMALL)], {MIDDLE: None, SMALL: None}, ""),
    (
        [(A, "label", ""), (B, "label", " Red."), (C, "label", "7"), (HELD_OUT, "label", "BLUE")]
        + [(BIG, "label", "E\u0301te\u0301"), (LEAK, "label", "été"), (HOSTILE, "label", "-1")],
        {A: " train", B: "red train", C: "007 train", HELD_OUT: "blue val", HOSTILE: " train"},
        r"Row \d+: “7” is read as “007” \(and 3 more\)",
    ),
    (
        [(A, "split", "val"), (B, "split", "Test Set"), (C, "split", "tarin")]
        + [(HELD_OUT, "split", "Training"), (BIG, "split", ""), (LEAK, "split", "unlabeled")],
        {A: "red val", B: "green test", C: "007 other", HELD_OUT: "red train", LEAK: " train"},
        r"Row \d+: “tarin” names no split",
    ),
]


def test_awkward_files_give_the_same_pictures_labels_and_splits_as_in_commands(
    user, rows, folder, cli, trained
):
    for number, (edits, expected, words) in enumerate(AWKWARD):
        file = save(rows, edits, delimiter=",;\t"[number % 3])
        if number % 2:
            header, rest = Path(file).read_text("utf-8-sig").split("\n", 1)
            Path(file).write_text(f"My pictures\n\n{header.upper()}\n \n{rest}")
        assert re.search(words, user.load(file))
        found = in_page(user)
        assert found == in_commands(file) == in_commands(save(user.rows())), edits
        for name, state in expected.items():
            assert found.get(str(folder / name)) == (state and tuple(state.split(" "))), name
        user.use("Undo")
        assert user.rows() == rows
    user.load(file := save(rows, AWKWARD[4][0]))
    user.download()
    edited, downloaded = (
        cli("eval", trained, f"--data={x}", "--json").json for x in (file, "decisions.csv")
    )
    assert (edited["top1"], edited["count"]) == (downloaded["top1"], downloaded["count"])


def test_what_commands_refuse_the_page_refuses(user, rows):
    path = rows[A]["path"]
    for content, words in [
        (Path(save(rows, [(A, "label", "café")], "cp1252")).read_bytes(), "not in UTF-8"),
        (Path(save(rows, [], "utf-16")).read_bytes(), "not in UTF-8"),
        (f"path,action\n{path},keep\n{path},drop\n".encode(), "again in row 3"),
        (f"path,label\n{path},red,dark\n".encode(), "more cells in line 2"),
        (f"path,label,Label\n{path},red,blue\n".encode(), "columns named label"),
        (f"path,cluster,label\na,1,x\nb,1,y\n{path},1,\n".encode(), "none in row 4"),
        (b"a,b\n1,2\n", "column"),
    ]:
        Path("bad.csv").write_bytes(content)
        assert re.search(f"{words}.*Nothing was loaded", user.load("bad.csv"))
        with pytest.raises(InputError, match=words):
            open_source("bad.csv")
    assert user.rows() == rows


def test_another_folders_list_is_refused_and_a_moved_folders_is_taken(user, rows, folder):
    moved = {x: row | {"path": f"/elsewhere/{x}", "label": "new"} for x, row in rows.items()}
    contents = [{"bytes": row["bytes"], "digest": row["digest"]} for row in rows.values()]
    others = {x: moved[x] | other for x, other in zip(moved, contents[1:], strict=False)}
    same_sizes = {x: row | {"bytes": rows[x]["bytes"]} for x, row in others.items()}
    no_digests = {x: row | {"digest": ""} for x, row in others.items()}
    for foreign in others, same_sizes, no_digests:
        assert "is about another collection" in user.load(save(foreign))
    assert user.rows() == rows
    user.load(save(moved), "Take the file's")
    assert {row["label"] for row in user.rows().values()} == {"new"}


def test_the_lists_of_other_commands_load(user, page, folder, cli, trained):
    user.open(page, "view=left-out")
    before = user.rows()
    found = cli("classify", trained, folder, "--out=classes.csv", "--json").json
    assert user.load("classes.csv", "Cancel") == "Nothing was loaded."  # It has only names.
    user.load("classes.csv", "Load it")
    labels = {name: row["label"] for name, row in user.rows().items()}
    assert labels == {x["id"]: x["label"] for x in found} != {x: before[x]["label"] for x in before}

    cli("duplicates", trained, f"--gallery={folder}", "--out=copies.csv")
    copies = csv.DictReader(Path("copies.csv").read_text("utf-8-sig").splitlines())
    file = save({row["id"]: row for row in copies}, [(BIG, "action", "drop")])
    assert "Without a row, and unchanged: 300 pictures" in user.load(file)
    assert user.actions(BIG, MIDDLE, SMALL) == ["drop", "keep", "remove"]
    assert str(folder / MIDDLE) in in_commands(file)

    Path("groups.csv").write_text(f"path,cluster,label\n{folder / A},4,\n{folder / B},4,mine\n")
    user.load("groups.csv")
    assert in_commands("groups.csv").items() <= in_page(user).items()
