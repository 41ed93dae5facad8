"""The paper's recipe at 16 times the batch, for TPU pods and GPU clusters. Not run in full here.

python main.py --config=configs/imagenet_pod.py --distributed --workdir=gs://BUCKET/run
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("imagenet")
    config.train.batch_size = 4096
    config.optim.learning_rate *= 16
    config.optim.warmup = 5 / config.train.epochs
    config.loss.shared_negatives = True
    config.loss.z_momentum = 0.9
    config.eval.batch_size = 4096
    config.checkpoint.every_steps = 1000
    return config
