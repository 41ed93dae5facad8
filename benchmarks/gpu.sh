#!/usr/bin/env bash
# Every figure that needs a GPU, on one card. Run it in a clone. An older PyTorch would bring
# CUDA 12's libraries, which overwrite those of JAX's CUDA 13.
#
#   pip install ".[cuda,full,test]" "torch>=2.11"
#   benchmarks/gpu.sh [--rehearse] [--only=PIECE,...] [--batch=N] CIFAR10_FOLDER PHOTO_FOLDER [--config.KEY=VALUE ...]
#
# CIFAR10_FOLDER has train/CLASS/ and test/CLASS/; PHOTO_FOLDER has thousands of JPEG photos.
# The pieces, in order:
#   smoke                  that JAX and PyTorch find the card; the demo on it
#   resnet50               the step beside the tuned peer, and its share of the peak FLOP/s
#   cifar10_fast           that preset's time and kNN accuracy
#   photos                 training from JPEG files, against synthetic data
#   original               the step with per-image negatives, ours and the original's way
#   resnet18, compact      the step on small images, beside the tuned peer
#   rows                   the step with 100 million rows, on an 80 GB card
#   presets                that every preset takes two steps
#   cifar10, classifiers   the paper's CIFAR-10 run: time, and kNN, SVM and linear accuracy
#   cifar10_best           that preset's time and kNN accuracy
# Each piece appends its figures to runs/gpu/results.txt, and is passed over from then on.
# With --only, a piece is stopped within 9 minutes, with exit status 75; the same command goes on.
# --batch is that of the ResNet-50 pieces, 256 by default; lower it if the card runs out of memory.
# --rehearse runs the pieces at toy sizes on a few of the files, on any machine, into runs/rehearsal.
set -euo pipefail

all=(smoke resnet50 cifar10_fast photos original resnet18 compact rows presets cifar10 classifiers cifar10_best)
pieces=("${all[@]}") limit=0 large=256 rehearse=false out=runs/gpu python=${PYTHON:-python}
while [[ ${1:-} == --* ]]; do
  case $1 in
    --rehearse) rehearse=true out=runs/rehearsal ;;
    --batch=*) large=${1#*=} ;;
    --only=*) IFS=, read -ra pieces <<<"${1#*=}" && limit=${PIECE_SECONDS:-510} ;;
    *) echo "error: $1 is none of --rehearse, --only=PIECE and --batch=N." >&2 && exit 2 ;;
  esac
  shift
done
for piece in "${pieces[@]}"; do
  [[ " ${all[*]} " == *" $piece "* ]] || { echo "error: no piece $piece; try ${all[*]}." >&2 && exit 2; }
done
[[ -d ${1:-} && -d ${2:-} ]] || { echo "error: give the folders of CIFAR-10 and of photos." >&2 && exit 2; }
cifar=$1 photos=$2 main=$(dirname "$0")/../main.py
shift 2
keys=("$@") sizes=() rows=100000000 batch=32 toy=()
mkdir -p $out

few() { # Copies two files of each folder in $1 to $2.
  mkdir -p "$2"
  (cd "$1" && find -L . -type f) | awk -F/ '{ file = $0; $NF = "" } seen[$0]++ < 2 { print file }' |
    tar -C "$1" -chT - | tar -C "$2" -x
}
if $rehearse; then
  toy=(--config.model.name=tiny --config.data.image_size=32 --config.loss.negatives=16)
  few "$cifar" $out/data/cifar && cifar=$out/data/cifar
  few "$photos" $out/data/photos && photos=$out/data/photos
  keys+=(--config.train.batch_size=8 --config.train.stop_after_steps=2 "${toy[@]}")
  sizes=(--batch=4 --steps=1 --rounds=1 --eager) rows=2000 batch=4
  export REHEARSE=1
fi

run() { # Python, within what is left of the piece's time. Ctrl-C reaches it only through the trap.
  local left=$((began + limit - SECONDS))
  timeout --preserve-status $((limit ? (left > 0 ? left : 1) : 0)) "$python" "$@" &
  trap 'kill $!; wait $!; exit 75' INT TERM
  wait $!
}

step() { run -m benchmarks.step "$@" "${sizes[@]}"; }

train() {
  local start=$SECONDS status=0
  run "$main" train "$cifar" --config="$1" --workdir="$out/$1" "${keys[@]}" || status=$?
  echo $((SECONDS - start)) >>"$out/$1.seconds"
  ((status == 0)) || return $status
  awk '{ sum += $1 } END { print "Trained in " sum " s; starts, each compiling: " NR }' "$out/$1.seconds"
  run "$main" eval "$out/$1" --k=200
  run "$main" eval "$out/$1" --k=200 --layer=pooled
}

measure() {
  case $1 in
    smoke)
      run -c "import jax; print('JAX', jax.__version__, 'on', jax.devices()[0].device_kind)
assert jax.default_backend() != 'cpu' or '$rehearse' == 'true', 'JAX finds no accelerator'"
      # Else the peers would run on the CPU, in silence and for hours.
      run -c "import torch; print('PyTorch', torch.__version__)
assert torch.cuda.is_available() or '$rehearse' == 'true', 'PyTorch finds no card'"
      run "$main" train demo --workdir=$out/demo "${keys[@]}"
      ;;
    resnet50) step imagenet --batch="$large" ;;
    # Apart, as each entrant takes time to compile, and holds its memory on the card meanwhile.
    original) step imagenet --batch="$large" --no-peers --original ;;
    resnet18) step cifar --original ;;
    compact) step compact ;;
    photos) step imagenet --batch="$large" --no-peers --photos="$photos" ;;
    rows) step imagenet --batch="$large" --no-peers --rows=$rows ;;
    cifar10*) train "$1" ;;
    classifiers) # Of the cifar10 piece's run. The report has its kNN curve and images/s.
      run "$main" eval $out/cifar10 --protocol=svm
      run "$main" eval $out/cifar10 --protocol=linear
      run "$main" report $out/cifar10
      ;;
    presets)
      for file in "$(dirname "$main")"/configs/[!_]*.py; do
        preset=$(basename "$file" .py)
        [[ $preset != adapt && $preset != distill ]] || continue # They need downloaded models.
        run "$main" train "$photos" --config="$preset" --workdir="$out/presets/$preset" \
          --config.train.batch_size=$batch --config.train.stop_after_steps=2 "${toy[@]}"
        echo "$preset took two steps"
      done
      ;;
  esac
}

for piece in "${pieces[@]}"; do
  grep -qsx "$piece: done" $out/results.txt && continue
  began=$SECONDS
  trap '(($? == 75 || $? == 143)) && echo "$piece is unfinished; run this again." >&2 && exit 75' EXIT
  measure "$piece" >$out/piece.txt
  printf 'took %d s\ndone\n' $((SECONDS - began)) >>$out/piece.txt
  sed "s/^/$piece: /" $out/piece.txt | tee -a $out/results.txt
done
trap - EXIT
