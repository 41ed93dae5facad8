"""Photos, screenshots, pages of text and products on a plain ground, with copies planted."""

import shutil
import string
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from benchmarks import cut_demo
from benchmarks.measuring import FASHION_MNIST, sized
from instdisc_jax.data.sources import open_source

KINDS = tuple(
    "resized recompressed cropped brightened mirrored turned letterboxed squashed".split()
)
EDITS = ("grey", "watermarked", "altered")
PLAIN = (
    "smaller by Pillow",
    "smaller by OpenCV",
    "smaller as PNG",
    "a thumbnail of 128 px",
    "recompressed by Pillow",
    "recompressed by OpenCV",
    "recompressed as WebP",
)
_TINTS = ("navy", "darkred", "darkgreen", "black")


def _text(rng: np.random.Generator, size: tuple[int, int], box: tuple[int, ...]) -> Image.Image:
    page, letters = Image.new("RGB", size, "white"), list(string.ascii_lowercase)
    draw = ImageDraw.Draw(page)
    for y in range(box[1], box[3], 24):
        words = ("".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(40))
        draw.text((box[0], y), " ".join(words)[: (box[2] - box[0]) // 8], "black", font_size=16)
    return page


def _screenshot(rng: np.random.Generator) -> Image.Image:
    """Returns a window of one of two programs, with from three lines of text to a screenful."""
    screen = _text(rng, (1280, 720), (40, 120, 860, int(rng.integers(190, 680))))
    draw, bar = ImageDraw.Draw(screen), str(rng.choice(_TINTS[:2]))
    draw.rectangle((0, 0, 1280, 80), bar)
    draw.rectangle((900, 80, 1280, 720), "gainsboro")
    for n, word in enumerate(("Inbox", "Drafts", "Sent", "Archive")):
        draw.text((940, 130 + 60 * n), word, bar, font_size=28)
    return screen


def originals(photos: list[str], half: int) -> Iterator[tuple[str, Image.Image]]:
    """Yields each picture with its sort. The two halves have no picture in common."""
    rng = np.random.default_rng(half)
    for dataset in map(open_source, photos):
        for name in rng.permutation(np.array(dataset.train.ids[half::2]))[: sized(160, 5)]:
            yield "photo", Image.open(f"{dataset.folder}/{name}").convert("RGB")
    for _ in range(sized(100, 2)):
        yield "screenshot", _screenshot(rng)
        yield "page", _text(rng, (620, 880), (40, 40, 580, 840))
    for number, garment in enumerate(
        cut_demo.read(FASHION_MNIST)["train_images"][half::2][: sized(160, 5)]
    ):
        shape = Image.fromarray(garment).resize((240, 240), Image.Resampling.BICUBIC)
        for tint in rng.permutation(_TINTS)[: 1 + (number % 4 == 0)]:  # Some come in two colours.
            yield "product", ImageOps.expand(ImageOps.colorize(shape, "white", tint), 30, "white")


def _watermarked(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Returns the picture under a line in its corner, a word across it, or rows of words."""
    (width, height), mask = image.size, Image.new("L", image.size)
    draw, opacity, side = ImageDraw.Draw(mask), int(rng.integers(80, 200)), min(image.size)
    match rng.integers(3):
        case 0:
            draw.text(
                (0.97 * width, 0.97 * height), "Studio 24", 255, anchor="rd", font_size=side / 12
            )
        case 1:
            draw.text((width / 2, height / 2), "PROOF", opacity, anchor="mm", font_size=side / 4)
        case _:
            for y in range(0, height, side // 4):
                draw.text((-y / 4, y), "stock photo    " * 9, opacity, font_size=side / 12)
            mask = mask.rotate(25)
    ink = "white" if np.asarray(image).mean() < 170 else "black"
    return Image.composite(Image.new("RGB", image.size, ink), image, mask)


def _copy(image: Image.Image, kind: str, rng: np.random.Generator) -> Image.Image:
    width, height = image.size
    match kind:
        case "resized":
            scale = rng.choice([0.3, 0.5, 1.5] if width > 100 else [0.75, 2])
            return image.resize((round(scale * width), round(scale * height)))
        case "cropped":  # Up to 8% from each edge.
            left, top, right, bottom = rng.uniform(0.02, 0.08, 4) * (image.size * 2)
            return image.crop((left, top, width - right, height - bottom))
        case "brightened":
            return ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.3))
        case "mirrored":
            return ImageOps.mirror(image)
        case "turned":
            return image.rotate(90 * int(rng.integers(1, 4)), expand=True)
        case "letterboxed":
            size = (width, round(1.4 * height)) if width >= height else (round(1.4 * width), height)
            return ImageOps.pad(image, size, color=str(rng.choice(["black", "white"])))
        case "squashed":
            return image.resize((round(width * rng.uniform(0.55, 0.8)), height))
        case "grey":
            return image.convert("L")
        case "watermarked":
            return _watermarked(image, rng)
        case "altered":  # A speck, as large as a letter, in other colours.
            side, altered = max(max(image.size) // 80, 2), image.copy()
            left, top = (int(rng.integers(x - side)) for x in image.size)
            speck = image.crop((left, top, left + side, top + side))
            altered.paste(speck.point(lambda level: (level + 128) % 256), (left, top))
            return altered
    return image


def plant(photos: list[str], folder: Path, half: int, kinds: tuple[str, ...] = KINDS) -> None:
    """Writes files named NUMBER-SORT-KIND. The pictures take turns at the kinds, and at none."""
    folder.mkdir()
    rng = np.random.default_rng(half)
    for number, (sort, image) in enumerate(originals(photos, half)):
        image.save(folder / f"{number}-{sort}-original.png", compress_level=1)
        for kind in kinds[number % (len(kinds) + 1) :][:1]:
            quality = int(rng.integers(40, 70)) if kind == "recompressed" else 90
            _copy(image, kind, rng).save(folder / f"{number}-{sort}-{kind}.jpg", quality=quality)


def _write_plain(original: Path, kind: str, stem: Path, rng: np.random.Generator) -> None:
    image, pixels = Image.open(original), cv2.imread(str(original))
    assert pixels is not None
    scale, quality = rng.uniform(0.3, 0.8), int(rng.integers(50, 86))
    size = round(scale * image.width), round(scale * image.height)
    match kind:
        case "smaller by Pillow":
            image.resize(size, Image.Resampling.LANCZOS).save(f"{stem}.jpg", quality=quality)
        case "smaller by OpenCV":
            cv2.imwrite(f"{stem}.jpg", cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        case "smaller as PNG":
            image.resize(size).save(f"{stem}.png")
        case "a thumbnail of 128 px":
            image.thumbnail((128, 128))
            image.save(f"{stem}.jpg")
        case "recompressed by Pillow":
            image.save(f"{stem}.jpg", quality=quality, progressive=True)
        case "recompressed by OpenCV":
            cv2.imwrite(f"{stem}.jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
        case "recompressed as WebP":
            image.save(f"{stem}.webp", quality=quality)


def plant_plain(photos: list[str], folder: Path, half: int) -> None:
    """Writes real photos' files as they are, each with a copy of one of the `PLAIN` kinds."""
    folder.mkdir()
    rng, files = np.random.default_rng(half), []
    for dataset in map(open_source, photos):
        names = rng.permutation(np.array(dataset.train.ids[half::2]))[: sized(250, 7)]
        files += [Path(f"{dataset.folder}/{name}") for name in names]
    for number, file in enumerate(files):
        kind = PLAIN[number % len(PLAIN)]
        shutil.copy(file, folder / f"{number}-photo-original{file.suffix}")
        _write_plain(file, kind, folder / f"{number}-photo-{kind}", rng)
