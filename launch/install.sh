#!/usr/bin/env bash
# Usage: launch/install.sh NAME [OPTION...]
#
# Copies this checkout, uncommitted changes included, to every worker and installs it there with
# its own Python. Refuses while training runs.
#
#   --archive=FILE      install this .tar.gz of a checkout instead
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
archive=
parse_slice_options "archive=" "$@"
[[ -z $archive || -f $archive ]] || wrong_input "--archive=$archive is not a file."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; remind_of_cost' EXIT
if [[ -z $archive ]]; then
  archive=$scratch/checkout.tar.gz
  [[ $dry_run ]] || pack_checkout "$archive"
fi

tpus tpu-vm scp "$archive" "$name:instdisc.tar.gz" --worker=all \
  --scp-flag=-oConnectTimeout=20 --scp-flag=-oServerAliveInterval=20
on_workers all "rm -rf instdisc/new && mkdir -p instdisc/new && \
tar -xzf instdisc.tar.gz -C instdisc/new && bash instdisc/new/launch/worker.sh install"
