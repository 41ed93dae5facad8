"""One picture in the forms that real photo folders hold."""

import io

import numpy as np
from PIL import Image
from support import scene

AWKWARD = "=1+1 <b>&'x'.jpg"
BROKEN = ["cut_short.jpg", "dangling.jpg", "empty.jpg", "error_page.jpg"]


def write_messy(root):
    photo = Image.fromarray(scene(0, 400, 300))
    same, grey, broken, litter = (root / name for name in ("same", "grey", "broken", "litter"))
    for folder in same, grey, broken, litter:
        folder.mkdir(parents=True)

    for name in ["plain.jpg", "UPPER.JPG", "long.JPEG", "web.jfif", "été (1) 写真.jpg", AWKWARD]:
        photo.save(same / name, "JPEG", quality=97)
    for name in ["reference.png", "scan.tiff", "old.bmp"]:
        photo.save(same / name)
    for name in ["web.webp", "new.avif", "iphone.HEIC"]:
        photo.save(same / name, quality=97)
    photo.save(same / "progressive.jpg", quality=97, progressive=True)
    photo.save(same / "png_inside.jpg", "PNG")
    photo.convert("CMYK").save(same / "cmyk.jpg", quality=97)
    photo.convert("RGBA").save(same / "alpha.png")
    for name in "palette.png", "still.gif":
        photo.quantize(palette=photo.quantize(256)).save(same / name)  # This way it dithers.
    photo.resize((4032, 3024)).save(same / "12_megapixel.jpg", quality=92)
    for orientation, degrees in (3, 180), (6, 90), (8, 270):
        exif = Image.Exif()
        exif[0x0112] = orientation
        turned = photo.rotate(degrees, expand=True)
        turned.save(same / f"phone_{orientation}.jpg", quality=97, exif=exif)
        turned.save(same / f"phone_{orientation}.heic", quality=97, exif=exif.tobytes())

    luma = photo.convert("L")
    luma.convert("RGB").save(grey / "reference.png")
    luma.save(grey / "one_channel.jpg", quality=97)
    luma.convert("LA").save(grey / "with_alpha.png")
    for name in "16_bit.png", "16_bit.tif":
        Image.fromarray(np.asarray(luma).astype(np.uint16) * 257).save(grey / name)

    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG")
    (broken / "cut_short.jpg").write_bytes(jpeg.getvalue()[: jpeg.tell() // 3])
    (broken / "dangling.jpg").symlink_to("gone.jpg")
    (broken / "empty.jpg").touch()
    (broken / "error_page.jpg").write_text("<html>404</html>")

    for name in [".DS_Store", "._plain.jpg", "Thumbs.db", "notes.txt", "plain.jpg.json"]:
        (litter / name).write_bytes(b"\x00\x05\x16\x07")
    return root
