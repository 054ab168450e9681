"""A real model server, as a process on loopback."""

import socket
import subprocess
from contextlib import contextmanager

from tests.support.helpers import wait_for


@contextmanager
def serving(command, log, ready, seconds=120):
    """Gives its base_url, once the text `ready` is in its log."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen([*command, *address], stdout=output, stderr=output)
    try:
        wait_for(lambda: process.poll() is not None or ready in log.read_text(), seconds)
        assert process.poll() is None, log.read_text()[-2000:]
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()
