"""The collections that the browser tests look at, and what has been planted in them."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from support import scene, write, write_labelled

from instdisc_jax.cli import main

HOSTILE = "train/red/=1+1 <b>&'x' \"#%,.png"
BIG, MIDDLE, SMALL = "train/red/big.png", "train/red/middle.jpg", "train/red/small.jpg"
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
PLAIN = "train/red/6.png", "train/green/7.png", "train/blue/8.png", "val/red/246.png"
CHAT, MIRRORED = 6, 4  # The album's plain copies in another folder, and its mirrored ones.


def report(run, source, *flags):
    page = Path(f"{source}.html")
    assert main(["report", str(run), f"--gallery={source}", f"--out={page}", *flags]) == 0
    return page


def write_planted(root):
    """Three classes, with wrong labels, junk, leaks, copies and files that are no pictures."""
    write_labelled(root, 240, 60)
    for name, right in MISFILED.items():
        split, _, file = name.split("/")
        (root / split / right / file).rename(root / name)
    write(root / JUNK[0], np.full((24, 24, 3), 255, "u1"))
    noise = np.random.default_rng(0).integers(0, 2, (24, 24, 1), "u1")
    write(root / JUNK[1], noise.repeat(3, 2) * 255)
    for copy, original in [*LEAKS.items(), TWINS[::-1]]:
        shutil.copy(root / original, root / copy)
    for name, seed, size in (BIG, 7, (96, 72)), (SMALL, 7, (48, 36)), (HOSTILE, 8, (36, 12)):
        write(root / name, scene(seed, *size) // 2 + np.array([100, 0, 0], "u1"))
    Image.open(root / BIG).resize((72, 54)).save(root / MIDDLE, quality=95)
    (root / "train/<i>empty.jpg").touch()
    (root / "train/IMG_1.CR2").touch()
    (root / "train/red/cut.jpg").write_bytes((root / SMALL).read_bytes()[:100])
    return root


def write_album(root):
    """Folders by event, which all hold every tint, and copies that came back from a chat."""
    album = root / "our album"
    for n, path in enumerate(sorted(write_labelled(root / "all", 120, 0).rglob("*.png"))):
        event = album / ("Holiday", "Wedding", "Holiday", "Zoo")[n % 4]
        event.mkdir(parents=True, exist_ok=True)
        path.rename(event / path.name)
    (album / "chat").mkdir()
    for n, path in enumerate(sorted(album.glob("Holiday/*"))[: CHAT + MIRRORED]):
        if n < CHAT:
            shutil.copy(path, album / f"chat/forwarded {n}.png")
        else:
            mirrored = Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            mirrored.save(album / f"Holiday/mirrored {n}.png")
    return album


def write_two_sets(root):
    """A picture with a namesake, and a set that has it mirrored, altered and with two pages."""
    picture = scene(1, 240, 180)
    write(root / "ours/a.png", picture)
    write(root / "ours/sub/a.png", scene(2))
    write(root / "theirs/mirrored.png", picture[:, ::-1])
    second = Image.fromarray(scene(3, 240, 180))
    Image.fromarray(picture).save(root / "theirs/scan.tif", save_all=True, append_images=[second])
    picture[20:32, 20:32] = 255 * (picture[26, 26] < 128)
    write(root / "theirs/altered.png", picture)
    return root / "ours", root / "theirs"
