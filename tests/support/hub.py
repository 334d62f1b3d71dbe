"""A model hub for tests, which serves checkpoint folders. Point HF_ENDPOINT at its `url`."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

COMMIT = "c0ffee" * 6 + "0123"
TOKEN = "hf_test0d9b41c7e5a2f836"

_ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|tree|revision)/[^/]+/?(.*))?")


@contextmanager
def serving(handler, address=("127.0.0.1", 0)):
    with ThreadingHTTPServer(address, handler) as server:
        server.url = "http://{}:{}".format(*server.server_address)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def model_hub(models, gated=(), address=("127.0.0.1", 0)):
    """`models` maps ids to folders. Those in `gated` need TOKEN. The server's `downloads` lists (client, file)."""
    with serving(_Hub, address) as server:
        server.models, server.gated, server.downloads = models, gated, []
        yield server


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        route = _ROUTE.fullmatch(urlsplit(self.path).path)
        model, action, name = route.groups() if route else (None, None, None)
        if model in self.server.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._reply(401, error="GatedRepo")
        if model not in self.server.models:
            return self._reply(404, error="RepoNotFound")
        files = {file.name: file.read_bytes() for file in Path(self.server.models[model]).iterdir()}
        if name and name not in files:
            return self._reply(404, error="EntryNotFound")
        if action == "resolve":
            if self.command == "GET":
                self.server.downloads.append((self.client_address[0], name))
            return self._reply(200, files[name])
        tree = [{"type": "file", "path": path, "size": len(data), "oid": _hash(data)} for path, data in files.items()]
        info = {"id": model, "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
        return self._reply(200, json.dumps(tree if action == "tree" else info).encode())

    def do_HEAD(self):
        self.do_GET()

    def _reply(self, status, body=b"", error=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": f'"{_hash(body)}"', "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()
