"""Fits a classifier to a few labelled pictures, sorts new ones, and exports it.

python examples/sort_pictures.py RUN LABELLED NEW_PICTURES
"""

import sys

import instdisc_jax

run = instdisc_jax.load(sys.argv[1])
classifier = run.gallery(sys.argv[2]).classifier()
print(classifier.summary)

for row in classifier(sys.argv[3]):
    sure = row["familiar"] and row["confidence"] >= 0.8
    print(row["id"], row["label"] if sure else "(for a person to look at)")

run.export("onnx", "classifier.onnx", classifier=True)
