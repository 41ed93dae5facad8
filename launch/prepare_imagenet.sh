#!/usr/bin/env bash
# Usage: launch/prepare_imagenet.sh --tars=DIR --to=gs://BUCKET/tfds [OPTION...]
#
# Converts ImageNet 2012 to a TFDS data set in ArrayRecord form, and uploads it. Needs the
# "prepare" extra. Run it again after an interruption: a finished conversion is kept, and so are
# the files already uploaded.
#
#   --tars=DIR          holds ILSVRC2012_img_train.tar and ILSVRC2012_img_val.tar, which you
#                       download from image-net.org
#   --to=URL            what to pass as --config.data.tfds_dir when training
#   --scratch=DIR       where to convert, with about 300 GB free; default: tfds in the --tars folder
#   --dry-run           print the commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
tars='' to='' scratch=''
parse_options "tars= to= scratch=" "$@"
[[ $tars ]] || wrong_input "Pass --tars=DIR, the folder with ImageNet's two archives."
[[ $to == gs://?* ]] || wrong_input "--to=$to must look like gs://BUCKET/tfds."
to=${to%/}
scratch=${scratch:-$tars/tfds}

if [[ -z $dry_run ]]; then
  # TFDS would leave out the split of a missing archive without a word.
  for file in ILSVRC2012_img_train.tar ILSVRC2012_img_val.tar; do
    [[ -f $tars/$file ]] || wrong_input "$tars/$file is missing; download it from image-net.org."
  done
  require_program python 'Activate an environment with pip install ".[prepare]".'
  require_program gcloud "Install the Google Cloud CLI."
fi

# Find a mistyped bucket now, not after hours of converting.
bucket=${to#gs://}
run gcloud storage buckets describe "gs://${bucket%%/*}" '--format=value(location)'
run python "$LAUNCH/convert_imagenet.py" "$tars" "$scratch"
run gcloud storage rsync "$scratch/imagenet2012" "$to/imagenet2012" --recursive

if [[ -z $dry_run ]]; then
  say "Train with: $(quote --config.data.source=tfds:imagenet2012 "--config.data.tfds_dir=$to")"
  say "$to/imagenet2012 is billed as storage until you remove it. $scratch can be deleted."
fi
