#!/usr/bin/env bash
# Usage: worker.sh install | start ARGUMENT... | status | stop | show LINES | follow LINES
#
# The half of the launch scripts that runs on each TPU worker; they call it over SSH. Everything it
# keeps is in ~/instdisc: code/, venv/, train.log, and the program's pid and exit status.

set -euo pipefail

case ${1:---help} in
  -h | --help) exec sed -n '2,/^$/s/^# \{0,1\}//p' "$0" ;;
esac
cd ~/instdisc

# The program holds the lock for as long as it lives. Unlike a pid, a lock cannot survive a reboot.
running() { ! flock --shared --nonblock lock true; }

refuse_if_running() {
  if running; then
    echo "$HOSTNAME: training is running; end it with launch/stop.sh first." >&2
    exit 1
  fi
}

install_checkout() {
  refuse_if_running
  rm -rf code status stop-requested pid install-failed
  trap '(($? == 0)) || touch install-failed' EXIT
  mv new code
  # The image's own Python is too old for JAX; uv fetches a newer one.
  [[ -x uv/bin/uv ]] || python3 -m pip install --quiet --target uv uv
  [[ -x venv/bin/python ]] || uv/bin/uv venv --quiet --python 3.12 venv
  # Editable, so that a second install replaces the code even at the same version number.
  uv/bin/uv pip install --quiet --python venv/bin/python --editable './code[tpu]'
}

start() {
  refuse_if_running
  exec 9>lock
  flock --wait 5 9
  rm -f status stop-requested pid
  # Its own session and no handle on the SSH connection: ssh returns, and a hang-up cannot reach it.
  setsid bash code/launch/worker.sh run "$@" </dev/null >>train.log 2>&1 &
  while [[ ! -s pid ]] && kill -0 $! 2>/dev/null; do sleep 0.05; done
  [[ -s pid ]]
}

run() {
  local status=0
  cd code
  # Without JAX_PLATFORMS, a busy TPU means training on the CPU, in silence. With it, every
  # platform listed must start, and the first is the default.
  JAX_PLATFORMS=tpu,cpu PYTHONUNBUFFERED=1 ../venv/bin/python main.py "$@" --distributed &
  echo $! >../pid
  wait $! || status=$?
  echo "$status" >../status
  echo "main.py exited with status $status."
}

status() {
  if running; then
    echo running
  elif [[ -e install-failed ]]; then
    echo uninstalled
  elif [[ ! -e pid ]]; then
    echo idle
  else
    case $(cat status 2>/dev/null || echo lost),$([[ ! -e stop-requested ]] || echo requested) in
      0,*) echo finished ;;
      *,requested) echo stopped ;;
      2,*) echo rejected ;;
      # Saved after a signal, ended by SIGTERM before it could save, or gone with a reboot.
      75, | 143, | lost,) echo interrupted ;;
      *) echo failed ;;
    esac
  fi
}

stop() {
  touch stop-requested
  if running; then
    kill -TERM "$(cat pid)" 2>/dev/null || true
    flock --shared --wait 600 lock true || {
      echo "$HOSTNAME: training has not stopped after ten minutes." >&2
      exit 1
    }
  fi
  echo "$HOSTNAME: $(tail -n 1 train.log 2>/dev/null)"
}

show() { tail -n "$@" train.log | sed -u "s/^/[$HOSTNAME] /"; }

follow() {
  if running; then show "$1" --follow "--pid=$(cat pid)" --sleep-interval=0.2; else show "$1"; fi
}

case $1 in
  install) install_checkout ;;
  status) echo "training: $(status)" ;;
  start | run | stop | show | follow) "$@" ;;
  *) echo "Unknown action '$1'. See $0 --help." >&2 && exit 2 ;;
esac
