#!/usr/bin/env bash
# Usage: launch/delete.sh NAME [OPTION...]
#
# Deletes the slice, its disks and its place in the queue. Steps since the last checkpoint are
# lost, unless launch/stop.sh ran first. Buckets are not touched.
#
#   --poll=SECONDS      time between looks at a slice in transition; default: 60
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
parse_slice_options "poll=" "$@"
require_count --poll "$poll"

if [[ $dry_run ]]; then
  tpus queued-resources delete "$name" --force
  exit 0
fi

# A slice that is being provisioned or suspended may refuse deletion until that is over.
for attempt in 1 2 3 4 5 6 7 8 9 10; do
  ((attempt == 1)) || sleep "$poll"
  if [[ $(slice_state) == ABSENT ]]; then
    say "There is no slice $name in $zone of project $project; nothing was deleted."
    exit 0
  fi
  if tpus queued-resources delete "$name" --force; then
    say "Slice $name is deleted and no longer billed. What is stored in buckets still is."
    exit 0
  fi
done
fail "Slice $name could not be deleted and may still be billed. Run this again."
