"""The user's terminal, for text that must reach neither a pipe nor the scrollback."""

import fcntl
import os
import sys
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from refusal_ray.errors import UsageError

_ESC = "\x1b"
_ENTER, _LEAVE, _CLEAR = f"{_ESC}[?1049h", f"{_ESC}[?1049l", f"{_ESC}[H{_ESC}[J"
_USUAL_SIZE = 80, 24


class Screen:
    def __init__(self, keys: int, display: TextIO) -> None:
        self._keys, self._display = keys, display

    @property
    def size(self) -> tuple[int, int]:
        """The columns and lines. A serial line reports neither."""
        columns, lines = os.get_terminal_size(self._keys)
        return (columns, lines) if columns and lines else _USUAL_SIZE

    def show(self, lines: Sequence[str]) -> None:
        self._display.write(_CLEAR + "\n".join(lines))
        self._display.flush()

    def key(self) -> str:
        """Read one key. An arrow comes whole, so that its last letter, A or D, is no label."""
        key = byte = self._byte()
        while byte == _ESC:  # A press of Escape itself is passed over.
            byte = self._byte()
            key = _ESC + byte
        if key in (f"{_ESC}[", f"{_ESC}O"):
            key += self._byte()
            # Such a sequence ends with a byte from @ to ~, other than [.
            while not "@" <= key[-1] <= "~" or key[-1] == "[":
                key += self._byte()
        return key

    def _byte(self) -> str:
        if (byte := os.read(self._keys, 1)) in (b"", b"\x04"):
            raise EOFError
        return byte.decode("latin-1")


@contextmanager
def screen() -> Iterator[Screen]:
    """Open the alternate screen of the terminal of stdin, wherever stdout and stderr lead."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError("review shows responses only in a terminal. Without one, use --from FILE.")
    keys = sys.stdin.fileno()
    before = termios.tcgetattr(keys)
    # `< /dev/tty` gives it for reading only, and after `su` it cannot be opened by its name.
    is_writable = fcntl.fcntl(keys, fcntl.F_GETFL) & os.O_RDWR
    out = os.dup(keys) if is_writable else os.open(os.ttyname(keys), os.O_WRONLY | os.O_NOCTTY)
    with os.fdopen(out, "w", errors="backslashreplace") as display:
        tty.setcbreak(keys)
        display.write(_ENTER)
        try:
            yield Screen(keys, display)
        finally:
            with suppress(OSError, termios.error):  # The terminal may be gone.
                display.write(_CLEAR + _LEAVE)
                display.flush()
                termios.tcsetattr(keys, termios.TCSAFLUSH, before)
