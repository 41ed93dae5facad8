"""Starts Python processes as forks of one that has imported JAX, which saves two seconds each.

A fork has its own environment, folder and streams, and leaves through Python's ordinary exit.
`multiprocessing` would skip that exit, on which several tests depend.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


class Fork:
    """As much of `subprocess.Popen` as the tests use. `arguments` are those of `python`."""

    def __init__(self, arguments, env):
        reading, writing = zip(*(os.pipe() for _ in range(3)), strict=True)
        socket.send_fds(_server(), [json.dumps([arguments, env, os.getcwd()]).encode()], writing)
        for descriptor in writing:
            os.close(descriptor)
        self.stdout, self.stderr = map(os.fdopen, reading[:2])
        self._news = os.fdopen(reading[2], "rb", buffering=0)  # The id, and then the exit status.
        self.pid, self.returncode = int(self._news.readline()), None

    def wait(self):
        if self.returncode is None:
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def poll(self):
        ended = self.returncode is not None or select.select([self._news], [], [], 0)[0]
        return self.wait() if ended else None

    def communicate(self):
        pool = ThreadPoolExecutor(1)
        err = pool.submit(self.stderr.read)
        pool.shutdown(wait=False)
        texts = self.stdout.read(), err.result()
        self.wait()
        return texts

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:  # A fork's `sys.stdout` is this one's, and must not take itself for a file.
        command = [sys.executable, "-P", __file__]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _serve(channel):
    """Returns only in a fork, with its request."""
    while True:
        request, descriptors, *_ = socket.recv_fds(channel, 2**20, 3)
        if not request:
            os._exit(0)
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)

    # This process watches the fork, and tells how it ends.
    out, err, news = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.close(out)
        os.close(err)
        os.write(news, b"%d\n" % pid)
        os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(news)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), out, err]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return json.loads(request)


def main():
    import flax.nnx  # noqa: F401
    import jax
    import optax  # noqa: F401

    # These read the environment as they are imported, and would miss the emulator's address.
    assert not {"fsspec", "gcsfs", "google.auth", "tensorstore"} & sys.modules.keys()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that watchers leave no zombies.
    with socket.socket(fileno=os.dup(0)) as channel:
        arguments, env, folder = _serve(channel)

    os.chdir(folder)
    os.environ.clear()
    os.environ.update({"GLIBC_TUNABLES": ""} | env)  # Without it, the command would start afresh.
    jax.config.update("jax_num_cpu_devices", int(env["JAX_NUM_CPU_DEVICES"]))
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    sys.orig_argv = [sys.executable, *arguments]
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main()
