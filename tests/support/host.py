"""A host of data files on loopback: plain addresses, and as much of the Hub as a download needs."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "c0" * 20


class Host(ThreadingHTTPServer):
    """`files` maps a path to its bytes. The Hub's are datasets/ORG/NAME/resolve/COMMIT/FILE."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.downloads, self.states_size = {}, [], True
        self.tags = {"main": COMMIT}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def put(self, path, content):
        """Returns the keys of an entry for it."""
        self.files[path] = content = content.encode() if isinstance(content, str) else content
        return {"path": f"{self.url}/{path}", "sha256": hashlib.sha256(content).hexdigest()}

    def put_on_hub(self, address, content):
        repo, commit, file = re.fullmatch(r"hf://(.*?)@(\w+)/(.*)", address).groups()
        self.put(f"{repo}/resolve/{commit}/{file}", content)

    def stop(self):
        self.shutdown()
        self.server_close()


def closed_address():
    host = Host()
    host.stop()
    return host.url


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(self.path[1:])
        for tag, commit in self.server.tags.items():
            path = path.replace(f"/resolve/{tag}/", f"/resolve/{commit}/")
        content = self.server.files.get(path)
        self.send_response(404 if content is None else 200)
        if commit := re.search(r"/resolve/(\w{40})/", path):
            self.send_header("X-Repo-Commit", commit[1])
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if commit else "RevisionNotFound")
        self.send_header("ETag", f'"{hashlib.sha1(content or b"").hexdigest()}"')
        if self.server.states_size:
            self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        return content

    def do_GET(self):
        if tree := re.match(r"/api/models/(.*)/tree/(\w+)", self.path):
            return self._list(f"{tree[1]}/resolve/{tree[2]}/")
        self.server.downloads.append(self.path)
        return self.wfile.write(self.do_HEAD() or b"")

    def _list(self, prefix):
        entries = [
            {"type": "file", "path": path.removeprefix(prefix), "size": len(content), "oid": ""}
            for path, content in self.server.files.items()
            if path.startswith(prefix)
        ]
        self.send_response(200 if entries else 404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(json.dumps(entries).encode())

    def log_message(self, *_):
        pass
