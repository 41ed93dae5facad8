"""A report's time to build, size, time to first use and frame times; and its neighbours' truth.

With --pictures, the gallery is a random 20,000 of that folder.
"""

import csv
import json
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import instdisc_jax
from benchmarks.measuring import instdisc, parser, seconds
from instdisc_jax.data.sources import open_source
from tests.full.browsing import start_browser

BUSY = "return document.getElementById('map').ariaBusy"
PAN = """
return (async () => {
const map = document.getElementById("map"), frame = () => new Promise(requestAnimationFrame);
for (const key of "++") map.dispatchEvent(new KeyboardEvent("keydown", { key }));
await new Promise((x) => setTimeout(x, 500));
const times = [];
for (let n = 0; n < 240; n++) {
  const key = ["ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp"][Math.floor(n / 20) % 4];
  map.dispatchEvent(new KeyboardEvent("keydown", { key }));
  times.push(await frame());
}
return times;
})();
"""


def write_list(source: str, file: Path) -> None:
    """Writes a list of 20,000 of the folder's pictures, with their labels."""
    dataset = open_source(source)
    rows = np.random.default_rng(0).permutation(len(dataset.train))[:20_000]
    chosen = dataset.train.subset(rows)
    with file.open("w", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow(["path", "label"])
        for name, label in zip(chosen.ids, chosen.labels(), strict=True):
            writer.writerow(
                [f"{dataset.folder}/{name}", dataset.classes[label] if label >= 0 else ""]
            )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    options.add_argument("--pictures", metavar="FOLDER")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        page, source = Path(root, "report.html"), given.pictures and f"{root}/pictures.csv"
        if source:
            write_list(given.pictures, Path(source))
        flags = [f"--out={page}", *([f"--gallery={source}"] if source else [])]
        took = seconds(lambda: instdisc("report", given.run, *flags))
        cpu = os.times().children_user + os.times().children_system
        print(f"Built in {took:.1f} s, and {cpu:.1f} CPU s: {page.stat().st_size / 1e6:.1f} MB")

        data = json.loads(re.findall(r'json">(.*?)</script>', page.read_text())[0])
        ids = data["ids"]
        found = instdisc_jax.load(given.run).gallery(source).search(ids, k=11)
        others = (
            [x["id"] for x in found[n : n + 11] if x["id"] != x["query"]]
            for n in range(0, len(found), 11)
        )
        theirs = [names[:10] for names in others]
        same = sum([ids[n] for n in x] == y for x, y in zip(data["neighbors"], theirs, strict=True))
        print(f"{same} of {len(ids)} pictures have the neighbours that search gives, in its order")

        with start_browser(root) as browser:
            start = time.perf_counter()
            browser.get(page.as_uri())
            while browser.execute_script(BUSY) != "false":
                time.sleep(0.01)
            print(
                f"The map is drawn, with its thumbnails, after {time.perf_counter() - start:.2f} s"
            )
            frames = np.quantile(np.diff(browser.execute_script(PAN)), (0.5, 0.95))
            print(
                "Frames while panning: {:.0f} ms, and {:.0f} at the 95th percentile".format(*frames)
            )


if __name__ == "__main__":
    main()
