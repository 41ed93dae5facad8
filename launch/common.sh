# Sourced by the other scripts: options, quoting, and the calls to gcloud that they share.
# Written for bash 3.2 (macOS), where an empty array counts as unset.
# shellcheck shell=bash disable=SC2034

set -euo pipefail

LAUNCH=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
WORKER=instdisc/code/launch/worker.sh # below the home folder of each worker

name=
project=${CLOUDSDK_CORE_PROJECT:-}
zone=${CLOUDSDK_COMPUTE_ZONE:-}
accelerator=
runtime=
service_account=
on_demand=
poll=60
patience=60
dry_run=
trainer_args=()

say() { printf '%s\n' "$*" >&2; }

fail() {
  say "$*"
  exit 1
}

wrong_input() {
  say "$* See $0 --help."
  exit 2
}

# Prints its arguments as one line that a POSIX shell splits back into the same words.
quote() {
  local word line='' apostrophe="'" escaped="'\"'\"'"
  for word in "$@"; do
    case $word in
      '' | *[!A-Za-z0-9_./:=@,+-]*) word=$apostrophe${word//$apostrophe/$escaped}$apostrophe ;;
    esac
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

# Runs a command, or prints it under --dry-run.
run() {
  if [[ $dry_run ]]; then quote "$@"; else "$@"; fi
}

# parse_options "a-value= a-switch" "$@" turns --a-value=X and --a-switch into $a_value and
# $a_switch. If "--" is listed, what follows it goes to $trainer_args; if NAME is, the one bare word
# goes to $name. --help prints the comment at the top of the calling script.
parse_options() {
  local known=" $1 dry-run " key
  shift
  while (($#)); do
    key=${1#--}
    key=${key%%=*}
    case $1 in
      -h | --help)
        sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
        exit 0
        ;;
      --)
        [[ $known == *" -- "* ]] || wrong_input "This script takes nothing after --."
        shift
        trainer_args=("$@")
        break
        ;;
      --*=*)
        [[ $known == *" $key= "* ]] || wrong_input "--$key= is not an option of this script."
        printf -v "${key//-/_}" %s "${1#*=}"
        ;;
      --*)
        [[ $known != *" $key= "* ]] || wrong_input "$1 needs a value: write $1=VALUE."
        [[ $known == *" $key "* ]] || wrong_input "$1 is not an option of this script."
        printf -v "${key//-/_}" 1
        ;;
      *)
        [[ $known == *" NAME "* && -z $name ]] || wrong_input "Unexpected argument '$1'."
        name=$1
        ;;
    esac
    shift
  done
}

# parse_options for a script that works on one slice. The project and zone never come from gcloud's
# stored configuration, which may be switched in another terminal during a run of days.
parse_slice_options() {
  local known=$1 valid_name='^[[:lower:]][[:lower:][:digit:]-]*$'
  shift
  parse_options "NAME project= zone= $known" "$@"
  [[ $name ]] || wrong_input "The slice's NAME is missing."
  [[ $name =~ $valid_name ]] ||
    wrong_input "'$name' cannot name a slice: use a lower-case letter, then letters, digits and -."
  [[ $project ]] || wrong_input "Pass --project=PROJECT or set CLOUDSDK_CORE_PROJECT."
  [[ $zone ]] || wrong_input "Pass --zone=ZONE or set CLOUDSDK_COMPUTE_ZONE."
  slice=("$name" "--project=$project" "--zone=$zone")
  [[ $dry_run ]] || require_program gcloud "Install the Google Cloud CLI."
}

require_program() {
  command -v "$1" >/dev/null || wrong_input "$1 is not on the PATH. $2"
}

require_count() {
  local count='^(0|[1-9][0-9]*)$'
  [[ $2 =~ $count ]] || wrong_input "$1=$2 must be a whole number."
}

# Checks the options that describe a new slice, and fills in $runtime.
check_request() {
  require_count --poll "$poll"
  require_count --patience "$patience"
  [[ $accelerator ]] || wrong_input "Pass --accelerator=TYPE, such as v5litepod-32."
  [[ -z $runtime ]] || return 0
  case $accelerator in
    v4-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) wrong_input "No runtime is known for --accelerator=$accelerator; pass --runtime=VERSION." ;;
  esac
}

tpus() {
  run gcloud compute tpus "$@" "--project=$project" "--zone=$zone" --quiet </dev/null
}

# on_workers WORKERS COMMAND. Without the timeouts, ssh to a preempted host can hang for hours.
on_workers() {
  tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2" \
    --ssh-flag=-oConnectTimeout=20 --ssh-flag=-oServerAliveInterval=20
}

# Prints what to make of the slice, and then the API's own words. The states are those of its v2.
# Uses "list", as "describe" fails alike for a missing slice and a lost network.
slice_state() {
  local rows row state initiator code machines
  rows=$(tpus queued-resources list \
    '--format=value(name.basename(),state.state,state.stateInitiator,state.failedData.error.code)') ||
    return 1
  row=$(awk -F '\t' -v name="$name" '$1 == name { print $2 "," $3 "," $4 }' <<<"$rows")
  IFS=, read -r state initiator code <<<"$row"
  case $row in
    '') echo ABSENT ;;
    CREATING,* | ACCEPTED,* | WAITING_FOR_RESOURCES,* | PROVISIONING,*) echo "WAITING ($state)" ;;
    DELETING,* | SUSPENDING,USER,* | SUSPENDED,USER,*) echo "RELEASED ($state)" ;;
    SUSPENDING,* | SUSPENDED,*) echo "PREEMPTED ($state by ${initiator:-nobody named})" ;;
    # gRPC's codes for a wrong argument, name, permission, precondition, range, feature or login.
    FAILED,*,[3579] | FAILED,*,1[126]) echo "REFUSED (FAILED with code $code)" ;;
    FAILED,*) echo FAILED ;;
    ACTIVE,*)
      rows=$(tpus tpu-vm list '--format=value(name.basename(),state)') || return 1
      machines=$(awk -v name="$name" '$1 == name { print $2 }' <<<"$rows")
      case $machines in
        READY) echo ACTIVE ;;
        # The VMs can report a preemption before the queued resource does.
        PREEMPTED | TERMINATED) echo "PREEMPTED (its VMs are $machines)" ;;
        STOPPING | STOPPED | HIDING | HIDDEN) echo "HALTED (its VMs are $machines)" ;;
        *) echo "UNSETTLED (its VMs are ${machines:-not listed})" ;;
      esac
      ;;
    *) echo "UNSETTLED (${state:-no state})" ;;
  esac
}

# Sets $state as slice_state does, or to UNREACHABLE. What is UNSETTLED for too long is HALTED.
unsettled_looks=0
look() {
  state=$(slice_state) || state=UNREACHABLE
  case $state in
    UNSETTLED*) ((++unsettled_looks < patience)) || state="HALTED ${state#* }" ;;
    UNREACHABLE) ;;
    *) unsettled_looks=0 ;;
  esac
}

# Writes the package, its presets and these scripts, as they are on disk, to the archive $1.
pack_checkout() (
  cd "$LAUNCH/.."
  shopt -s nullglob
  COPYFILE_DISABLE=1 tar -czf "$1" --exclude=__pycache__ \
    ./*.py ./*.cfg ./*.toml ./*.in ./*.md ./LICENSE* ./configs ./instdisc_jax ./launch
)

# Says what may be costing money. Only the outermost script speaks: train.sh calls the others.
remind_of_cost() {
  [[ -z $dry_run && -z ${INSTDISC_SUPERVISED:-} ]] || return 0
  say "Slice $name is billed whenever it is up, training or not. To end that:"
  say "  $(quote "$LAUNCH/delete.sh" "${slice[@]}")"
}
