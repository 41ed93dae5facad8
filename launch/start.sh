#!/usr/bin/env bash
# Usage: launch/start.sh NAME [OPTION...] -- ARGUMENT...
#
# Starts "main.py ARGUMENT... --distributed" on every worker and returns. The program outlives the
# SSH session, but nothing resumes it after a preemption: launch/train.sh does that.
#
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
parse_slice_options "--" "$@"
((${#trainer_args[@]})) || wrong_input "Put main.py's arguments after --."

trap remind_of_cost EXIT
on_workers all "$(quote bash "$WORKER" start "${trainer_args[@]}")"
[[ $dry_run ]] || say "Started. To follow it: $(quote "$LAUNCH/logs.sh" "${slice[@]}")"
