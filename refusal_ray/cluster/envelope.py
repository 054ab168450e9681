"""Encryption of what passes between driver and actor.

Ray may spill any large message to disk, and on a shared cluster we do not choose where. The key
is too small for the object store, and exists only in memory.
"""

import os
import pickle
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE = 12


class Envelope:
    def __init__(self, key: bytes | None = None) -> None:
        self.key = key or AESGCM.generate_key(256)
        self._cipher = AESGCM(self.key)

    def seal(self, content: object) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(content), None)

    def open(self, sealed: bytes) -> Any:
        return pickle.loads(self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None))
