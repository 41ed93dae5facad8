"""A program written for release 0.1.0, with all of its names, flags and keys. Never change it.

python released.py FOLDER_WITH_TRAIN_AND_VAL
"""

import contextlib
import json
import os
import shlex
import sys

import numpy as np

import instdisc_jax
from instdisc_jax import InputError, knn_predict, load, nce_loss, preset, train
from instdisc_jax.cli import main
from instdisc_jax.config import AUTO, defaults

KEYS = """seed=1 init= data.source={} data.tfds_dir= data.fraction=1.0 data.image_size=16
data.stored_size=0 data.eval_crop=1.0 data.mean=(0.5,0.5,0.5) data.std=(0.2,0.2,0.2) data.workers=1
data.processes=0 data.cache_dir=cache augment.views=2 augment.min_area=0.5 augment.flip=true
augment.rotation=5 augment.color_strength=0 augment.hue_ratio=0.5 augment.color_probability=0.5
augment.grey_probability=0.1 augment.grey_first=false augment.gamma=0.1 augment.blur_probability=0.1
augment.solarize_probability=0.1 model.name=tiny model.stem=small model.head=linear model.dim=32
model.init=he model.sync_batch_norm=true model.half_precision=false loss.name=nce
loss.temperature=0.2 loss.negatives=16 loss.shared_negatives=true loss.z_momentum=0.9
loss.proximal=0.1 loss.bank_weight=1 loss.batch_weight=1 loss.relatives=1 bank.momentum=0.5
bank.dtype=bfloat16 optim.name=sgd optim.learning_rate=0.01 optim.sgd_momentum=0.9
optim.weight_decay=0 optim.schedule=step optim.milestones=(0.5,) optim.warmup=0.1 train.batch_size=8
train.epochs=1 train.stop_after_steps=2 eval.k=3 eval.temperature=0.1 eval.batch_size=8
eval.every_epochs=1 eval.baselines=false log.every_steps=1 log.profile_step=0
checkpoint.every_steps=2 checkpoint.every_minutes=5 checkpoint.keep=3"""
PRESETS = """auto demo cifar10 cifar10_fast cifar10_best imagenet imagenet_best imagenet_pod
imagenet_resnet18"""
COMMANDS = """train {0} --config=imagenet --workdir=run {1}
train --config=imagenet --workdir=next --init=run {1}
eval run --protocol=knn --data={0} --layer=conv2 --k=3 --step=2 --json --config.eval.batch_size=8
eval run --bank
eval run --protocol=svm --seed=1
eval run --protocol=linear --augment --epochs=1
eval run --protocol=finetune --label-fraction=0.5 --epochs=1
embed run {0} --out=x.npz --layer=pooled --step=2
search run train/red/0.png --gallery={0} --k=2 --json
duplicates run --gallery={0} --threshold=0.95 --json
report run --gallery={0} --out=x.html
export run --format=onnx --out=x.onnx --step=2"""
# These get past the parser, and are then refused for a cause of their own.
REFUSED = {
    "export run --format=torchvision --out=x.safetensors": "torchvision has no tiny",
    "import gone.pth --workdir=x --prefix=a --head=drop --config.data.image_size=8": "not a file",
    "table cifar10 demo --demo --rows=9 --workdir=x": "--rows=9 must be",
    "eval run --distributed --coordinator=127.0.0.1:1 --num_processes=1 --process_id=5": "0..N-1",
}

folder = os.path.abspath(sys.argv[1])
keys = shlex.join(f"--config.{key.format(folder)}" for key in KEYS.split())
for command in COMMANDS.splitlines():
    assert main(shlex.split(command.format(shlex.quote(folder), keys))) == 0, command
for command, words in REFUSED.items():
    with open("error.txt", "w+") as file, contextlib.redirect_stderr(file):
        assert main(command.split()) == 2
        assert words in (file.seek(0), file.read())[1], command

assert all(preset(name=name).train.epochs for name in PRESETS.split())
assert defaults().data.stored_size == AUTO and issubclass(InputError, ValueError)
config = load("run").config
config.train.stop_after_steps = 0
train(config=config, workdir="run")
run = instdisc_jax.load(workdir="run", step=5)
assert (run.step, run.bank.shape, run.config.model.dim) == (5, (len(run.ids), 32), 32)
embeddings = run.embed(images=[f"{folder}/{name}" for name in run.ids], layer="embedding")
classes = np.arange(len(embeddings))
found = knn_predict(gallery=embeddings, labels=classes, queries=embeddings, k=1, temperature=0.1)
assert (found == classes).all()
value = nce_loss(positive=np.zeros(1), negative=np.zeros((1, 1)), log_z=0.0, num_instances=1)
assert np.allclose(value, 2 * np.log(2))
print(json.dumps(sorted(np.load("x.npz"))))
