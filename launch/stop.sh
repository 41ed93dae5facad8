#!/usr/bin/env bash
# Usage: launch/stop.sh NAME [OPTION...]
#
# Asks training to save a checkpoint and stop, and waits until it has. A launch/train.sh that is
# watching the slice ends too, instead of resuming.
#
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
parse_slice_options "" "$@"

trap remind_of_cost EXIT
on_workers all "bash $WORKER stop"
