"""A gallery and its store, driven by an encoder of a few lines of NumPy."""

import mmap
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import scene, write

from instdisc_jax import Framing, Gallery, InputError
from instdisc_jax.data import paths
from instdisc_jax.gallery import columns, filling, pruning
from instdisc_jax.gallery.encoder import Loader
from instdisc_jax.gallery.store import Store


class Colours:
    """The mean colour of each quarter, as a map, and all of those as a unit vector."""

    fingerprint, framing, seen = "colours", Framing(8), 0

    def __call__(self, pixels, outputs):
        self.seen += len(pixels)
        grid = pixels.reshape(-1, 2, 4, 2, 4, 3).mean((2, 4), dtype=np.float32)
        flat = grid.reshape(len(grid), -1) - 100
        made = {"grid": grid, "embedding": flat / np.linalg.norm(flat, axis=1, keepdims=True)}
        return {name: made[name] for name in outputs}


@pytest.fixture
def encoder():
    return Colours()


@pytest.fixture
def folder(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(pictures, tmp_path / "photos")


@pytest.fixture
def opened(encoder, folder):
    """Opens a gallery as a new process would, and embeds what it lacks."""

    def open_gallery(pictures="photos"):
        gallery = Gallery(encoder, pictures, Store(paths.locate("store"), Loader(8)))
        gallery.require(["embedding"])
        return gallery

    return open_gallery


def assert_right(gallery):
    """Compares with embeddings and sizes that no store has touched."""
    files = [gallery.path(row) for row in range(len(gallery.ids))]
    np.testing.assert_allclose(gallery.embeddings, Gallery(Colours(), files).embeddings, atol=1e-6)
    assert gallery.notes.field("bytes").tolist() == list(map(os.path.getsize, files))


def stored():
    return {x: x.stat().st_mtime_ns for x in Path("store").rglob("*")}


def test_any_encoder_answers_every_question_and_gives_maps(encoder, folder):
    shutil.copy(folder / "train/red/0.png", folder / "train/red/copy.png")
    gallery = Gallery(encoder, folder, "store")
    assert gallery.search(folder / "val/red/45.png", k=1)[0]["id"] == "val/red/45.png"
    assert encoder.seen == 74 + 1  # The query, but not the copy.
    assert len({(x["cluster"], x["id"].split("/")[1]) for x in gallery.cluster(3)}) == 3
    assert [x["id"] for x in gallery.duplicates()] == ["train/red/0.png", "train/red/copy.png"]
    assert all(x["label"] == x["actual"] for x in gallery.classify())
    assert len(gallery.outliers()) == 75 and len(gallery.select(5)) == 5
    grid = Gallery(encoder, folder, "store").column("grid")
    assert grid.shape == (75, 2, 2, 3) and np.asarray(gallery.column("grid")).shape == grid.shape
    expected = np.asarray(Image.open(gallery.path(9)))[:12, :12].mean((0, 1))
    np.testing.assert_allclose(grid[9][0, 0], expected, atol=0.5)
    assert encoder.seen == 2 * 74 + 1


def test_an_encoder_that_lacks_an_output_is_named(folder):
    class Mute(Colours):
        def __call__(self, pixels, outputs):
            return {}

    with pytest.raises(InputError, match="must give embedding"):
        Gallery(Mute(), folder).cluster()


def test_only_new_and_changed_pictures_are_embedded(opened, encoder, folder):
    opened()
    write(folder / "train/red/0.png", scene(99))
    write(folder / "train/blue/new.png", scene(98))
    (folder / "train/red/3.png").unlink()
    (folder / "train/green/1.png").write_bytes(b"damaged")
    assert len(opened().ids) == 73 and encoder.seen == 76
    cut = folder / "train/red/6.png"
    cut.write_bytes(cut.read_bytes()[:200])
    again = opened()
    assert len(again.ids) == 72 and encoder.seen == 76
    assert sorted(again.pictures.unreadable) == ["train/green/1.png", "train/red/6.png"]
    before = stored()
    assert_right(opened())
    assert [x for x in before if x.suffix == ".npy"] == [x for x in stored() if x.suffix == ".npy"]


def test_a_picture_is_embedded_once_wherever_it_goes(opened, encoder, folder):
    opened()
    (folder / "train/red").rename(folder / "train/crimson")
    (folder / "val/red/45.png").chmod(0o600)
    assert "train/crimson/0.png" in opened().ids
    Path("list.csv").write_text(f"path\n{folder}/val/red/45.png\nphotos/train/blue/2.png")
    for source in shutil.copytree(folder, "copy"), "photos/val", "list.csv", ["copy/val/red"]:
        assert_right(opened(source))
    assert encoder.seen == 74


def test_files_with_their_stamps_are_not_read_again(opened, monkeypatch):
    opened()
    before = stored()
    monkeypatch.setattr("instdisc_jax.gallery.sketches.digest", None)
    assert len(opened().ids) == 74 and stored() == before
    assert len(opened("photos/val").ids) == 31


def test_a_file_that_changes_as_it_is_embedded_spoils_nothing(opened, folder, monkeypatch):
    file, fill = folder / "train/red/0.png", filling.passing
    content = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(filling, "passing", lambda *x: write(file, scene(5)) and fill(*x))
        assert_right(gallery := opened())
    file.write_bytes(content)
    assert_right(opened())
    with pytest.raises(InputError, match="0.png is gone or has changed"):
        gallery.column("grid")


@pytest.mark.parametrize("mount_point", [True, False])
def test_a_subfolder_that_is_away_is_named_and_kept(opened, encoder, folder, caplog, mount_point):
    opened()
    (folder / "train/red").rename("drive")
    if mount_point:
        (folder / "train/red").mkdir()
    for _ in range(2):
        caplog.clear()
        gallery = opened()
        assert len(gallery.ids) == 59 and "15 pictures are left out" in caplog.text
        assert pruning.prune(gallery.store, encoder, away=False) == (74, 0, [str(folder)])
    shutil.copytree("drive", folder / "train/red", dirs_exist_ok=True)
    caplog.clear()
    assert len(opened().ids) == encoder.seen == 74 and "left out" not in caplog.text


def test_a_list_of_files_that_are_away_has_their_embeddings(opened, encoder, folder):
    whole = opened()
    folder.rename("drive")
    Path("list.csv").write_text("path,label\nphotos/val/red/45.png,a\nphotos/train/blue/2.png,b")
    listed = opened("list.csv")
    assert listed.pictures is None and listed.labels().tolist() == [1, 0]
    np.testing.assert_array_equal(
        listed.embeddings[1], whole.embeddings[whole.ids.index("val/red/45.png")]
    )


def test_pruning_drops_what_is_deleted_and_only_if_asked_what_is_away(opened, encoder, folder):
    store = opened().store
    write(Path("other/0.png"), scene(0))
    opened("other")
    encoder.fingerprint = "newer"
    opened(), opened("other")
    shutil.rmtree("other")
    shutil.rmtree(folder / "val/red")
    (folder / "train/red/0.png").unlink()
    assert pruning.prune(store, encoder, away=False)[:2] == (74, 1)
    assert len(opened("other").ids) == 1 and len(list(Path("store/columns").iterdir())) == 2
    assert pruning.prune(store, encoder, away=True)[:2] == (63, 11)
    assert sum(len(np.load(x)) for x in Path("store").rglob("*.npy")) == 2 * 63
    assert_right(opened())
    assert encoder.seen == 2 * 75
    with pytest.raises(InputError, match="does not exist"):
        opened("other")


def test_pictures_in_memory_write_nothing(opened, folder):
    opened()
    before, file, pixels = stored(), folder / "val/red/45.png", scene(0)
    mixed = opened([file, pixels, Image.fromarray(pixels)])
    assert mixed.ids == [str(file), "image 1", "image 2"]
    for one, row in (file, 0), (str(file), 0), (pixels, 1), (Image.fromarray(pixels), 1):
        np.testing.assert_array_equal(opened(one).embeddings, mixed.embeddings[[row]])
    assert [x["id"] for x in mixed.duplicates()] == ["image 1", "image 2"]
    assert mixed.classify("photos")[0]["label"] == "red" and stored() == before
    for wrong, words in ([], "No pictures"), (7, "not int"), (["x.jpg"], "x.jpg does not exist"):
        with pytest.raises(InputError, match=words):
            opened(wrong)


@pytest.mark.parametrize("killed", [False, True])
def test_embedding_goes_on_where_it_was_stopped(opened, encoder, monkeypatch, killed):
    def stopping(self, *arguments, call=Colours.__call__):
        if self.seen == 40:
            if killed:  # Nothing more is written.
                patch.setattr(columns.Column, "add", lambda *_: None)
            raise KeyboardInterrupt
        return call(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Colours, "__call__", stopping)
        patch.setattr(filling, "PART_BYTES", 40_000)  # The notes of two batches.
        opened()
    assert_right(opened())
    assert encoder.seen == 74 + 8 * killed


def test_what_a_killed_save_left_is_deleted(opened, monkeypatch):
    def killed(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        patch.setattr(np, "save", killed)
        opened()
    assert list(Path("store").rglob("*.partial"))
    assert_right(opened())
    assert not list(Path("store").rglob("*.partial"))


@pytest.mark.parametrize("name", ["notes/*/*.npy", "*/embedding*/*.npy", "../sources/*.npz"])
@pytest.mark.parametrize("damage", ["cut", "zeroed", "header"])
def test_a_damaged_file_is_named_and_made_again(opened, folder, caplog, name, damage):
    for number in range(0, 42, 3):
        image = Image.open(folder / f"train/red/{number}.png")
        image.resize((20, 20)).save(folder / f"train/red/{number}-small.png")
    right = opened().duplicates()
    (file,) = Path("store/columns").glob(name)
    content, start = file.read_bytes(), 20 if damage == "header" else 300
    zeroed = content[:start] + bytes(2**15) + content[start + 2**15 :]
    file.write_bytes(content[:999] if damage == "cut" else zeroed[: len(content)])
    assert opened().duplicates() == right and len(right) > 20
    assert_right(opened())
    assert caplog.text.count(f"{file.name} is damaged") == 1


def test_damage_to_pictures_that_are_away_is_an_error_and_the_file_stays(opened, folder):
    opened()
    folder.rename("drive")
    (file,) = Path("store").glob("columns/*/embedding*/*.npy")
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="no embeddings of 74"):
        opened()
    assert file.exists()


def test_small_parts_are_merged_under_a_gallery_that_is_open(opened, folder, monkeypatch):
    monkeypatch.setattr(columns, "_MOST_SMALL_PARTS", 2)
    monkeypatch.delattr(mmap, "MADV_DONTNEED", raising=False)  # As on Windows.
    first = opened()
    for number in range(2):
        write(folder / f"train/red/new{number}.png", scene(number))
        latest = opened()
    assert len(list(Path("store").rglob("*.npy"))) == 2
    assert_right(first), assert_right(latest)


def test_a_store_that_cannot_be_written_still_gives_its_gallery(opened, monkeypatch, caplog):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(paths, "atomic_file", refuse)
    monkeypatch.setattr(filling, "_SAVE_SECONDS", 0)
    assert_right(opened())
    assert caplog.text.count("Cannot store") == 1 and not os.path.exists("store")
