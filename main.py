"""The `instdisc` command, run from a checkout: python main.py --config=configs/imagenet.py"""

from instdisc_jax.cli import run

if __name__ == "__main__":
    run()
