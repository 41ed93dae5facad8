"""The inspector beside PatchCore on the magnetic tiles: AUROC, false alarms and time.

Both sides read the files, fit, and give every test picture a score and a heat map.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

import instdisc_jax
from benchmarks import labelled_sets, patchcore_torch
from benchmarks.measuring import instdisc, parser

_STRIDE = 2  # Every second pixel of every second line counts.


def quality(files: list[str], scores: np.ndarray, maps: np.ndarray) -> str:
    masks = [
        cv2.imread(str(Path(x).resolve().with_suffix(".png")), cv2.IMREAD_GRAYSCALE) for x in files
    ]
    inside = np.array([cv2.resize(np.asarray(x), maps.shape[1:]) > 127 for x in masks])
    pixels = roc_auc_score(*(x[:, ::_STRIDE, ::_STRIDE].ravel() for x in (inside, maps)))
    pictures = roc_auc_score(["/defect/" in x for x in files], scores)
    return f"AUROC {pictures:.4f} for pictures and {pixels:.3f} for pixels"


def compare(half: Path, model: str, share: float) -> None:
    good, new = (sorted(map(str, (half / x).rglob("*.jpg"))) for x in ("normal", "test"))
    instdisc("import", f"hf:timm/{model}", f"--workdir={half}/run")
    began = time.perf_counter()
    run = instdisc_jax.load(half / "run")
    inspector, test = (
        run.gallery(half / "normal", lazy=True).inspector(),
        run.gallery(new, lazy=True),
    )
    rows, maps = inspector(test), inspector.heatmaps(test)
    took, sound = time.perf_counter() - began, np.array(["/good/" in x for x in new])
    fails = np.array([not row["passes"] for row in rows])
    print(f"{half.name}: {len(good)} to fit to; {sound.sum()} good, {(~sound).sum()} defective")
    print(
        f"  ours: {quality(new, np.array([x['score'] for x in rows]), maps)}, {took:.0f} s; "
        f"{fails[sound].mean():.1%} false alarms, {fails[~sound].mean():.1%} recall",
        flush=True,
    )
    began = time.perf_counter()
    found = patchcore_torch.inspect(model, good, new, share)
    took = time.perf_counter() - began
    print(f"  PatchCore at {share:.0%}: {quality(new, *found)}, {took:.0f} s", flush=True)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("tiles", type=Path, help="the folder with MT_Free and the others")
    options.add_argument("--model", default="resnet18.a1_in1k")
    options.add_argument("--coreset", type=float, default=0.01, help="PatchCore's share")
    options.add_argument("--halves", nargs="+", default=("chosen", "apart"))
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        labelled_sets.tiles(given.tiles, Path(root))
        for half in given.halves:
            compare(Path(root, half), given.model, given.coreset)


if __name__ == "__main__":
    main()
