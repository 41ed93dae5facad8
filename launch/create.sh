#!/usr/bin/env bash
# Usage: launch/create.sh NAME --accelerator=TYPE [OPTION...]
#
# Queues a request for a Spot TPU VM or pod slice and waits until it is up. A slice of that name
# that is already up or queued is used as it is; one that was preempted or failed is replaced.
# Exits 75 if the slice is preempted before it is up.
#
#   --accelerator=TYPE  such as v4-8, v5litepod-32, v5p-16 or v6e-16
#   --runtime=VERSION   default: the one that suits TYPE
#   --on-demand         pay the full price and never be preempted
#   --service-account=EMAIL
#                       the workers' identity; default: Compute Engine's
#   --poll=SECONDS      time between looks at the queue; default: 60
#   --patience=LOOKS    how long to wait for VMs in repair or in an unknown state; default: 60
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
parse_slice_options "accelerator= runtime= on-demand service-account= poll= patience=" "$@"
check_request

request() {
  local flags=("--node-id=$name" "--accelerator-type=$accelerator" "--runtime-version=$runtime")
  [[ $on_demand ]] || flags+=(--spot)
  [[ -z $service_account ]] || flags+=("--service-account=$service_account")
  tpus queued-resources create "$name" "${flags[@]}"
}

if [[ $dry_run ]]; then
  request
  exit 0
fi

state=$(slice_state)
trap remind_of_cost EXIT
case $state in
  ABSENT) request ;;
  PREEMPTED* | RELEASED* | FAILED | REFUSED*)
    "$LAUNCH/delete.sh" "${slice[@]}" "--poll=$poll"
    request
    ;;
  *) say "Slice $name exists already; using it as it is." ;;
esac

previous=
while true; do
  look
  [[ $state == "$previous" ]] || say "Slice $name is $state."
  previous=$state
  case $state in
    ACTIVE) exit 0 ;;
    PREEMPTED*) exit 75 ;;
    ABSENT | RELEASED*) fail "The request was deleted while it waited." ;;
    HALTED*) fail "The slice is left as it is." ;;
    FAILED | REFUSED*)
      tpus queued-resources describe "$name" >&2
      fail "The request failed; the reason is above."
      ;;
  esac
  sleep "$poll"
done
