"""A picture's copies count once, and never vote for it."""

import shutil
from importlib import resources

import cv2
import numpy as np
import pytest
from support import reported, scene, unit, write

import instdisc_jax
from instdisc_jax.data.decode import Photo
from instdisc_jax.gallery import copies, once, sketches

JPEG = cv2.IMWRITE_JPEG_QUALITY


def encoded(pixels, scale=1, quality=None):
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    form = (".jpg", pixels, [JPEG, quality]) if quality else (".png", pixels)
    return cv2.imencode(*form)[1].tobytes()


def noted(files):
    """The embeddings are a few averaged pixels, in colour."""
    photos = [Photo(file) for file in files]
    notes = np.stack([sketches.notes(x) for x in photos]).view(sketches.NOTES)[:, 0]
    small = [cv2.resize(Photo(x).pixels(), (4, 4), interpolation=cv2.INTER_AREA) for x in files]
    return copies.Noted(notes, np.float32([np.resize(x, 48) for x in small]) - 128)


def test_exact_resized_and_recompressed_copies_get_the_best_as_their_original():
    versions = (0.25, 70), (1, 60), (1, None), (1, None), (0.5, None), (1, 95)
    files = [encoded(scene(n, 320, 240), *version) for n in range(5) for version in versions]
    assert copies.originals(noted(files)).tolist() == [n // 6 * 6 + 2 for n in range(30)]


def page(number):
    pixels = np.full((400, 300, 3), 255, np.uint8)
    for line, text in enumerate(["Invoice", "Dear customer,", f"you owe {number}"]):
        cv2.putText(pixels, text, (20, 60 + 50 * line), 0, 0.9, (0, 0, 0), 2)
    return pixels


def look_alikes():
    photo, rng = scene(0, 400, 300), np.random.default_rng(0)
    grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    flawed = cv2.circle(photo.copy(), (200, 150), 7, (255, 255, 255), -1)
    return {
        "a pan": [photo[:, x : x + 320] for x in range(0, 80, 8)],
        "a flaw": [photo, flawed],
        "exposures": [photo, np.uint8(0.8 * photo)],
        "colours of one brightness": [photo, grey],
        "pages": [page(1417), page(8820)],
        "fine textures": [rng.integers(100, 140, (300, 300, 3), np.uint8) for _ in range(4)],
    }


@pytest.mark.parametrize("quality", [None, 90])
@pytest.mark.parametrize("kind", look_alikes())
def test_look_alikes_are_no_copies(kind, quality):
    pictures = [*look_alikes()[kind], *(scene(n, 400, 300) for n in range(1, 5))]
    found = copies.originals(noted([encoded(x, 1, quality) for x in pictures]))
    assert found.tolist() == list(range(len(pictures)))


def test_the_demos_garments_all_differ():
    with np.load(resources.files("instdisc_jax.data") / "fashion_mnist.npz") as demo:
        trousers = demo["train_images"][demo["train_labels"] == 1]
    found = copies.originals(noted([encoded(x, 1, 90) for x in trousers]))
    assert len(set(found)) == len(trousers) > 400


def test_unreadable_pictures_are_no_copies_of_each_other():
    blank = copies.Noted(np.zeros(3, sketches.NOTES), unit(np.random.default_rng(0), 3, 8))
    assert copies.originals(blank).tolist() == [0, 1, 2]
    assert not copies.matching(blank, blank.notes, np.zeros(3)).any()


def test_a_picture_takes_its_copies_commonest_label():
    originals, given = np.array([1, 1, 1, 4, 4, 5, 5, 7]), np.int32([2, 0, 2, 0, 1, -1, 3, -1])
    assert once.labels(originals, given).tolist() == [-1, 2, -1, -1, 1, 3, -1, -1]
    assert once.within(originals, np.array([0, 2, 3, 4])).tolist() == [0, 0, 3, 3]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """plain/ has a misfiled and a strange picture. copied/ has copies of those and of others."""
    root = tmp_path_factory.mktemp("copies")
    for number in range(37):
        pixels = scene(number, 96, 96) // 2
        pixels[..., number % 3] += 100
        pixels = scene(number, 96, 96) // 128 * 255 if number == 36 else pixels
        name = f"{1 if number == 0 else number % 3}/{number:02}"
        for folder in "plain", "copied":
            write(root / folder / f"{name}.png", pixels)
        if number % 4 == 0:
            write(root / f"copied/{name}_same.png", pixels)
            write(root / f"copied/{name}_small.png", cv2.resize(pixels, (64, 64), interpolation=3))
            for quality in 85, 90, 95:
                write(root / f"copied/{name}_{quality}.jpg", pixels, JPEG, quality)
    return root


@pytest.fixture(scope="module")
def galleries(trained, root):
    return [instdisc_jax.load(trained).gallery(root / name) for name in ("plain", "copied")]


def original(name):
    return name[:4] + ".png"


JOBS = {
    "labels": lambda x: x.doubtful_labels(),
    "cluster": lambda x: x.cluster(),
    "outliers": lambda x: x.outliers(),
    "classify": lambda x: x.classify(x),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_copy_gets_the_row_that_its_picture_gets_alone(galleries, job):
    plain, copied = map(JOBS[job], galleries)
    expected = {row["id"]: row for row in plain}
    assert [x["id"] for x in copied if "_" not in x["id"]] == list(expected)
    assert {x["id"] for x in copied} == {x for x in galleries[1].ids if original(x) in expected}
    assert "1/00.png" in expected
    for row in copied:
        name = original(row["id"])
        assert row | {"id": name} == pytest.approx(expected[name], abs=1e-3)


def test_a_picture_is_not_normal_for_having_a_copy_in_the_normal_set(galleries):
    plain, copied = galleries
    alone, among_copies = (plain.outliers(normal) for normal in (plain, copied))
    assert among_copies[0]["id"] == alone[0]["id"] and not among_copies[0]["passes"]
    assert all(original(row["nearest"]) != row["id"] for row in among_copies)


def test_select_chooses_no_picture_twice(galleries):
    plain, copied = ([x["id"] for x in gallery.select(8)] for gallery in galleries)
    assert copied == plain and {x["id"] for x in galleries[1].select(50)} == set(galleries[0].ids)
    assert len({x["cluster"] for x in galleries[1].cluster(50)}) == 37


@pytest.mark.parametrize("flags", [[], ["--layer=pooled", "--whiten"]])
def test_one_split_has_the_accuracy_that_it_has_without_copies(cli, trained, root, flags):
    plain, copied = (
        cli("eval", trained, f"--data={root / name}", *flags, "--json").json
        for name in ("plain", "copied")
    )
    assert copied["per_class"] == plain["per_class"] and copied["k"] == plain["k"]
    assert copied["top1"] < 100 and copied["count"] == 37
    assert copied["notes"] == ["Each picture counts once. Copies left out: 50."]


def test_the_commands_and_the_report_count_once(cli, trained, root, galleries):
    folder, copied = root / "copied", galleries[1]
    top1 = instdisc_jax.load(trained).evaluate(data=root / "plain")["top1"]
    printed = cli("classify", trained, folder, f"--gallery={folder}").err
    assert f"Accuracy {top1:.2f}% on 37" in printed
    printed = cli("cluster", trained, f"--gallery={folder}")
    assert "_" not in printed.out and "50 of 87 are copies" in printed.err
    data = reported(cli, trained, f"--gallery={folder}")
    doubted = [data["ids"][x["picture"]] for x in data["doubts"]]
    assert doubted == [x["id"] for x in copied.doubtful_labels()]
    clustered = [data["ids"][row] for rows in data["clusters"] for row in rows]
    assert clustered == [x["id"] for x in copied.cluster()] and data["scores"]["total"] == 37


def test_only_the_misfiled_one_of_two_copies_is_doubted(cli, trained, root):
    shutil.copytree(root / "plain", "both")
    shutil.copy("both/1/04.png", "both/0/again.png")
    shutil.copy("both/1/00.png", "both/2/again.png")
    rows = cli("labels", trained, "--gallery=both", "--json").json
    doubted = {x["id"]: x["suggested"] for x in rows}
    assert doubted.items() >= {"0/again.png": "1", "1/00.png": "0", "2/again.png": "0"}.items()
    assert "1/04.png" not in doubted
    assert "instead: 1/04.png, 2/again.png" in cli("eval", trained, "--data=both").err


def test_copies_of_one_picture_are_too_few_to_compare(cli, trained, tmp_path):
    for name in "ab":
        write(tmp_path / f"one/{name}/0.png", scene(0))
    assert "none to compare" in cli("outliers", trained, "--gallery=one", status=2).err
    assert "copies of one" in cli("classify", trained, "one", "--gallery=one", status=2).err
    assert "no two labels" in cli("eval", trained, "--data=one", status=2).err


@pytest.mark.parametrize("flags", [[], ["--layer=pooled"]])
def test_separate_splits_keep_their_copies_and_count_them(cli, trained, root, tmp_path, flags):
    shutil.copytree(root / "plain", "data/train")
    shutil.copytree(
        root / "copied/0", "data/val/0", ignore=shutil.ignore_patterns("??.png", "*5.*")
    )
    for number in range(40, 44):
        write(tmp_path / f"data/val/1/{number}.png", scene(number, 96, 96))
    shutil.copy("data/val/1/40.png", "data/val/1/twice.png")
    shutil.copy("data/train/1/01.png", "data/val/unlabelled.png")
    printed = cli("eval", trained, "--data=data", *flags).out
    assert "14 images, of which 9 have a copy in training" in printed
