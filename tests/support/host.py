"""A host of data files on loopback: plain addresses, and as much of the Hub as a download needs."""

import hashlib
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


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(self.path[1:]).replace("/resolve/main/", f"/resolve/{COMMIT}/")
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
        self.server.downloads.append(self.path)
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass
