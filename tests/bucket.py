"""gcp-storage-emulator on loopback, with faults on demand, and settings that reach no other."""

import collections
import functools
import http.server
import io
import itertools
import logging
import os
import threading
import urllib.parse

from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage

logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)  # It logs each 404.


class Bucket:
    """gs://bucket. `fault(request)` may give a status, "drop", "hang" or an event to wait for."""

    def __init__(self):
        self.storage, self.lock = Storage(use_memory_fs=True), threading.Lock()
        self.fault, self.faults = lambda request: None, collections.Counter()
        buckets.create_bucket("bucket", self.storage)
        self.server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(_Handler, self), bind_and_activate=False
        )
        self.server.request_queue_size = 256
        self.server.handle_error = lambda *_: None  # Clients get killed.
        self.server.server_bind()
        self.server.server_activate()
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    @property
    def environment(self):
        address = f"127.0.0.1:{self.server.server_port}"
        url = f"http://{address}"
        return {
            # gcsfs: its plain client, with no login.
            "STORAGE_EMULATOR_HOST": url,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS_TOKEN": "anon",
            # TensorStore.
            "TENSORSTORE_GCS_HTTP_URL": url,
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy",
            # ArrayRecord.
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": url,
            # Finding no credentials there, Orbax does not ask Google what kind of bucket it is.
            "GOOGLE_APPLICATION_CREDENTIALS": os.path.join(os.devnull, "none.json"),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }

    def names(self, prefix):
        with self.lock:
            return sorted(x for x in self.storage.objects.get("bucket", {}) if x.startswith(prefix))

    def read(self, name):
        with self.lock:
            return self.storage.get_file("bucket", name)

    def write(self, name, content):
        with self.lock:
            about = objects._make_object_resource(
                "", "bucket", name, "text/plain", str(len(content))
            )
            self.storage.create_file("bucket", name, content, objects._checksums(content, about))

    def upload(self, folder, prefix):
        for path in (x for x in folder.rglob("*") if x.is_file()):
            self.write(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def download(self, prefix, folder):
        for name in self.names(f"{prefix}/"):
            path = folder / name.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.read(name))
        return folder

    def steps(self, run):
        marked = (x for x in self.names(f"{run}/checkpoints/") if x.endswith("commit_success.txt"))
        return sorted(int(x.split("/")[2]) for x in marked)

    @staticmethod
    def busy(every):
        """Gives a function whose answers are now and then a refusal."""
        return itertools.cycle([*[None] * (every - 1), 429, *[None] * (every - 1), 503]).__next__


class _Handler(RequestHandler):
    generation = "0"

    def __init__(self, bucket, *arguments):
        self.bucket = bucket
        super().__init__(bucket.storage, *arguments)

    def unmet_condition(self):
        """The emulator keeps generations, but lacks the conditions TensorStore puts on them."""
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        name = query.get("name") or urllib.parse.unquote(url.path.partition("/o/")[2])
        found = self.storage.objects.get("bucket", {}).get(name, {})
        self.generation = str(found.get("generation", 0))
        if self.command == "GET" and not found:
            return None
        if query.get("ifGenerationMatch", self.generation) != self.generation:
            return 412
        return 304 if query.get("ifGenerationNotMatch") == self.generation else None

    def end_headers(self):
        self.send_header("x-goog-generation", self.generation)
        super().end_headers()

    def serve(self):
        if status := self.unmet_condition():
            self.send_error(status)
        else:
            Router(self).handle(self.command)

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.rfile, start = io.BytesIO(body), body[:300]  # Some uploads are named in there.
        with self.bucket.lock:  # The emulator takes one request at a time.
            fault = self.bucket.fault(urllib.parse.unquote(f"{self.command} {self.path} {start}"))
            self.bucket.faults[fault] += 1
            if not fault:
                return self.serve()
        if isinstance(fault, threading.Event):
            fault.wait()
            with self.bucket.lock:
                self.serve()
        elif fault == "hang":
            threading.Event().wait()
        elif fault != "drop":
            self.send_error(fault)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = answer
