"""Fits an inspector to pictures of good products, says where new ones fail, and exports it.

python examples/inspect_products.py RUN GOOD NEW_PICTURES
"""

import sys

import numpy as np

import instdisc_jax

run = instdisc_jax.load(sys.argv[1])
inspector = run.gallery(sys.argv[2], lazy=True).inspector(false_alarms=0.05)

for row, heat in zip(inspector(sys.argv[3]), inspector.heatmaps(sys.argv[3]), strict=True):
    if not row["passes"]:
        down, across = np.divide(np.unravel_index(heat.argmax(), heat.shape), heat.shape)
        print(f"{row['id']} fails: {across:.0%} across and {down:.0%} down")

run.export("onnx", "inspector.onnx", inspector=True)
