"""Walks through JSON that is too large to hold, one value at a time."""

import json
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from refusal_ray.errors import UsageError
from refusal_ray.tables.limits import MAX_SAMPLE_BYTES
from refusal_ray.tables.rows import not_utf8

_CHUNK_BYTES = 2**20
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


class JsonStream:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        self._chunks, _ = webencodings.iter_decode(chunks, "utf-8", errors="strict")
        self._path, self._decoder = path, json.JSONDecoder()
        self._text, self._at = "", 0

    def values(self) -> Iterator[Any]:
        """Each value up to the end, as in a file with one on each line."""
        while self._peek():
            yield self._value()

    def fields(self) -> Iterator[tuple[str, object]]:
        """Those of an object. A list comes as an iterator, which is good until the next field."""
        for _ in self._members("{", "}"):
            key = str(self._value())
            self._take(":")
            if self._peek() == "[":
                items = (self._value() for _ in self._members("[", "]"))
                yield key, items
                deque(items, maxlen=0)
            else:
                yield key, self._value()

    def _peek(self) -> str:
        """The next character that is no space. It is empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise UsageError(f"{self._path} is nested too deeply for a log.") from None
            except ValueError:
                if not self._read_more():
                    raise self._invalid() from None
            else:
                if end < len(self._text) or not self._read_more():  # A number may go on.
                    self._at = end
                    return value

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, character: str) -> None:
        if self._peek() != character:
            raise self._invalid()
        self._at += 1

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_SAMPLE_BYTES:
            raise UsageError(
                f"{self._path} is not valid JSON, or has a sample over the limit of "
                f"{MAX_SAMPLE_BYTES // 2**20} MiB."
            )
        try:
            chunk = next(self._chunks, "")
        except UnicodeDecodeError:
            raise not_utf8(self._path) from None
        if chunk:
            self._text, self._at = self._text[self._at :] + chunk, 0
        return bool(chunk)

    def _invalid(self) -> UsageError:
        return UsageError(f"{self._path} is not valid JSON, or is cut short. Copy it again.")
