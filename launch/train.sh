#!/usr/bin/env bash
# Usage: launch/train.sh NAME --accelerator=TYPE [OPTION...] -- --workdir=gs://... ARGUMENT...
#
# Sees a run through: creates the slice, installs this checkout, starts main.py with the arguments
# after --, and does it all again after each preemption. Deletes the slice when the run ends, well
# or badly, but never when it cannot tell what became of the run. If this script is interrupted,
# training goes on; the same command watches it again. Every restart installs the code as it was
# when this script began, with the newest dependencies that it allows. A preemption can come without
# notice, and then costs the steps since the last checkpoint.
#
# Exits 0 when the run is finished, 75 when it was stopped or preempted too often, 2 for wrong
# input and 1 for any other failure.
#
#   --accelerator=TYPE, --runtime=VERSION, --on-demand, --service-account=EMAIL, --patience=LOOKS
#                       as for launch/create.sh
#   --max-restarts=N    give up after this many restarts; default: 20
#   --keep              leave the slice up, and billed, at the end
#   --poll=SECONDS      time between looks at the slice; default: 60. A failure counts as real once
#                       the slice has outlived it by five looks.
#   --project=PROJECT   default: $CLOUDSDK_CORE_PROJECT
#   --zone=ZONE         default: $CLOUDSDK_COMPUTE_ZONE
#   --dry-run           print the gcloud commands and run none

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
max_restarts=20 keep=
parse_slice_options \
  "accelerator= runtime= on-demand service-account= poll= patience= max-restarts= keep --" "$@"
check_request
require_count --max-restarts "$max_restarts"

workdir='' previous=''
for argument in ${trainer_args[@]+"${trainer_args[@]}"}; do
  [[ $argument != --workdir=* ]] || workdir=${argument#*=}
  [[ $previous != --workdir ]] || workdir=$argument
  previous=$argument
done
[[ $workdir == gs://?* ]] ||
  wrong_input "Put --workdir=gs://BUCKET/RUN after --: a worker's disk is deleted with the slice."

request=("--accelerator=$accelerator" "--runtime=$runtime" "--poll=$poll" "--patience=$patience")
[[ -z $on_demand ]] || request+=(--on-demand)
[[ -z $service_account ]] || request+=("--service-account=$service_account")

# Runs another of these scripts on the same slice.
step() {
  local script=$1
  shift
  INSTDISC_SUPERVISED=1 "$LAUNCH/$script.sh" "${slice[@]}" ${dry_run:+--dry-run} "$@"
}

# Prints one word for all the workers: the first below that any of them reports.
training_state() {
  local reports word ask="if [ -f $WORKER ]; then bash $WORKER status; else echo training: idle; fi"
  if reports=$(on_workers all "$ask" 2>"$scratch/ssh"); then
    for word in uninstalled rejected interrupted failed idle running stopped finished; do
      case $reports in *"training: $word"*) echo "$word" && return ;; esac
    done
  fi
  cat "$scratch/ssh" >&2
  echo unreachable
}

# Sets $outcome by the slice alone. It may yet come back from "up" and "unsettled".
look_at_slice() {
  look
  case $state in
    ACTIVE) outcome=up ;;
    PREEMPTED* | FAILED) outcome=preempted ;;
    ABSENT | RELEASED*) outcome=deleted ;;
    REFUSED*) outcome=refused ;;
    HALTED*) outcome=halted ;;
    *) outcome=unsettled ;;
  esac
}

# Sets $outcome to $1, unless the slice turns out to be gone. When one host is preempted the others
# crash, and the API may take a while to say why.
confirm() {
  local looks=0 suspected=$1
  say "Training is not running; checking whether the slice was preempted."
  while ((looks < 5)); do
    sleep "$poll"
    look_at_slice
    case $outcome in
      up) looks=$((looks + 1)) ;;
      unsettled) [[ $state == UNREACHABLE ]] || suspected=interrupted ;;
      *) return ;;
    esac
  done
  outcome=$suspected
}

# Waits for training to end and sets $outcome. Not being able to ask is never an outcome.
watch_training() {
  say "Watching $name. If this script ends early, training goes on but is not resumed."
  while true; do
    look_at_slice
    [[ $outcome != up ]] || outcome=$(training_state)
    case $outcome in
      running) ;;
      unreachable | unsettled) say "Cannot reach $name, which is $state; trying again." ;;
      *) break ;;
    esac
    sleep "$poll"
  done
  case $outcome in
    failed) confirm failed ;;
    # A signal or a shutdown may also be the first sign that someone is deleting the slice. A worker
    # that has forgotten the run was given a new disk.
    interrupted | idle) confirm interrupted ;;
  esac
}

# Installs and starts, and sets $outcome. When ssh fails, the command may or may not have run.
train_on_slice() {
  local tries=0 installed=''
  while ((tries++ < 5)); do
    [[ $installed ]] || ! step install "--archive=$archive" || installed=1
    if [[ $installed ]] && step start -- "${trainer_args[@]}"; then
      watch_training
      return
    fi
    sleep "$poll"
    look_at_slice
    [[ $outcome == up || $outcome == unsettled ]] || return 0
    outcome=$(training_state)
    if [[ $installed && $outcome != idle && $outcome != unreachable ]]; then
      watch_training
      return
    fi
  done
  [[ $outcome == uninstalled ]] || outcome=unreachable
}

# Brings up a slice, trains on it and sets $outcome.
attempt() {
  if step create "${request[@]}"; then
    train_on_slice
    return
  fi
  look_at_slice
  case $outcome in
    deleted) outcome=refused ;;
    up | unsettled) outcome=halted ;;
  esac
}

finish() {
  say "$2"
  if [[ -z $keep ]]; then
    step delete "--poll=$poll"
    trap 'rm -rf "$scratch"' EXIT
  fi
  exit "$1"
}

if [[ $dry_run ]]; then
  step create "${request[@]}"
  step install
  step start -- "${trainer_args[@]}"
  [[ $keep ]] || step delete
  exit 0
fi

state=$(slice_state)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; remind_of_cost' EXIT
# Packed once, so that later edits to the checkout cannot reach a resumed run.
archive=$scratch/checkout.tar.gz
pack_checkout "$archive"

outcome=
[[ $state != ACTIVE ]] || outcome=$(training_state)
case $outcome in
  unreachable) ;;
  running)
    say "Training is already running on $name; the arguments given apply from its next restart."
    watch_training
    ;;
  *) attempt ;;
esac

restarts=0
while [[ $outcome == preempted || $outcome == interrupted ]]; do
  what="Training was interrupted"
  [[ $outcome == interrupted ]] || what="The slice is $state"
  ((restarts < max_restarts)) ||
    finish 75 "$what, and --max-restarts=$max_restarts is used up. Rerun to go on."
  restarts=$((restarts + 1))
  say "$what; restart $restarts of $max_restarts."
  # A slice that is up is kept: end what may be left of the run there.
  if [[ $outcome == preempted ]]; then step delete "--poll=$poll"; else step stop || true; fi
  attempt
done

case $outcome in
  finished) finish 0 "Finished. To evaluate: $(quote instdisc eval "$workdir")" ;;
  stopped) finish 75 "Stopped on request. The same command goes on from the last checkpoint." ;;
  deleted) finish 75 "Someone deleted the slice, so it is not created again." ;;
  refused) finish 1 "The slice could not be created." ;;
  uninstalled) finish 1 "The checkout could not be installed; the reason is above." ;;
  halted) fail "Slice $name is $state; it is left as it is. Rerun once it is up, or deleted." ;;
  unreachable) fail "Slice $name is up, but its workers do not answer; it is left as it is." ;;
esac
step logs --no-follow --lines=100 >&2 || true
[[ $outcome != rejected ]] || finish 2 "main.py refused its arguments; the reason is above."
finish 1 "The slice was healthy, so this failure is not retried; the reason is above."
