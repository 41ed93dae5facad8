"""Converts ImageNet's archives to a local TFDS data set; prepare_imagenet.sh also uploads it."""

import argparse
import importlib.util


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tars", help="folder with ILSVRC2012_img_train.tar and _val.tar")
    parser.add_argument("data_dir", help="folder in which to write imagenet2012/")
    args = parser.parse_args()
    if importlib.util.find_spec("tensorflow") is None:
        parser.error('converting needs TensorFlow; run pip install ".[prepare]".')

    # Not `tfds build`: that command imports mlcroissant, which TFDS does not install.
    import tensorflow_datasets as tfds

    builder = tfds.builder("imagenet2012", data_dir=args.data_dir, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(manual_dir=args.tars, try_download_gcs=False)
    )


if __name__ == "__main__":
    main()
