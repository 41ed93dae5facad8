"""kNN accuracy and time with 2,000 pictures: pixels, trained from nothing, frozen, and adapted.

Every command has its default settings, which were chosen on other pictures than those scored.
"""

import tempfile
import time
from pathlib import Path

import instdisc_jax
from benchmarks import folders
from benchmarks.measuring import instdisc, parser
from instdisc_jax.evaluate import baselines, labelled

COUNT, KS = 2000, (20, 200)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", help=folders.HELP)
    options.add_argument("--model", default="hf:timm/resnet18.a1_in1k")
    given = options.parse_args()
    dataset = folders.opened(given.source)
    splits = [folders.drawn(x, COUNT) for x in (dataset.train, labelled.test_split(dataset))]

    def show(name: str, examples: list[labelled.Examples], seconds: float) -> None:
        found = baselines.accuracies(examples[0], examples[1], KS, 0.1).values()
        print(f"| {name} |", *(f"{x:.1f} |" for x in found), f"{seconds:.0f} |", flush=True)

    print("| |", *(f"k = {k} |" for k in KS), "Seconds until the folder is embedded |")
    show("Raw pixels", [baselines.pixels(split, 32) for split in splits], 0)
    with tempfile.TemporaryDirectory() as root:
        folder = folders.write(splits[0], Path(root, "pictures"))
        for name, *command in (
            ("Frozen", "import", given.model),
            ("Adapted", "train", folder, f"--init={given.model}"),
            ("From nothing", "train", folder),
        ):
            run, start = Path(root, str(name)), time.perf_counter()
            instdisc(*command, f"--workdir={run}")
            ready, embedder = time.perf_counter(), instdisc_jax.load(run).embedder()
            examples = [labelled.examples(embedder, splits[0])]
            seconds = (time.perf_counter() if name == "Frozen" else ready) - start
            show(str(name), [*examples, labelled.examples(embedder, splits[1])], seconds)


if __name__ == "__main__":
    main()
