#!/usr/bin/env bash
# Every figure that needs a GPU, on one card. Needs pip install ".[cuda,full,test]".
#
#   benchmarks/gpu.sh CIFAR10_FOLDER PHOTO_FOLDER [--config.KEY=VALUE ...]
#
# CIFAR10_FOLDER has train/CLASS/ and test/CLASS/; PHOTO_FOLDER has thousands of JPEG photos.
# The runs are kept in runs/gpu/, and go on if this is started again.
set -euo pipefail
cifar=${1:?give the folder of CIFAR-10} photos=${2:?give a folder of photos}
shift 2

python -m benchmarks.step cifar
python -m benchmarks.step imagenet --rows=100000000 --photos="$photos"

for preset in cifar10_fast cifar10_best cifar10; do
  time instdisc train "$cifar" --config=$preset --workdir=runs/gpu/$preset "$@"
  instdisc eval runs/gpu/$preset --k=200
  instdisc eval runs/gpu/$preset --k=200 --layer=pooled
done
instdisc eval runs/gpu/cifar10 --protocol=svm
instdisc eval runs/gpu/cifar10 --protocol=linear
instdisc report runs/gpu/cifar10 # The kNN curve and images/s.
