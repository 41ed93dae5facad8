#!/usr/bin/env bash
# Usage: launch/logs.sh NAME [OPTION...]
#
# Follows the program's output, each line marked with its host, until the program ends. Ctrl-C
# stops only the following.
#
#   --worker=N          default: all, since the process that logs need not be on worker 0
#   --lines=N           how many earlier lines to show; default: 20
#   --no-follow         show those lines and return
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck disable=SC2128,SC2178 # It takes "lines" for the array that Bats has.
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
worker=all lines=20 no_follow=
parse_slice_options "worker= lines= no-follow" "$@"
require_count --lines "$lines"
[[ $worker == all ]] || require_count --worker "$worker"

action=follow
[[ -z $no_follow ]] || action=show
trap remind_of_cost EXIT
on_workers "$worker" "bash $WORKER $action $lines"
