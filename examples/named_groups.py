"""From a folder with no labels to named groups, and a classifier for new pictures.

instdisc train photos --init=hf:facebook/dinov2-small --workdir=runs/mine
python examples/named_groups.py runs/mine new-photos
"""

import collections
import sys

import instdisc_jax

workdir, new_pictures = sys.argv[1:]
run = instdisc_jax.load(workdir)
gallery = run.gallery()

groups = collections.defaultdict(list)
for row in gallery.cluster():
    groups[row["cluster"]].append(row["id"])  # The most typical come first.

labels: dict[str, str] = {}
for number, ids in groups.items():
    print(f"Group {number} has {len(ids)} pictures, such as {', '.join(ids[:3])}.")
    # Two groups may get one name. One that gets none takes no part.
    if name := input("Its name: ").strip():
        labels |= dict.fromkeys(ids, name)

for row in run.gallery(new_pictures).classify(gallery.with_labels(labels)):
    print(f"{row['confidence']:4.0%}  {row['label']}  {row['id']}")
