"""The encryption of kept responses. Stored runs depend on this recipe, so it must never change."""

import hmac
import json
import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from platformdirs import user_config_path

from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path
from refusal_ray.schema import TrialKey
from refusal_ray.store.manifest import Encryption

log = logging.getLogger(__name__)

KEY_VARIABLE = "REFUSAL_RAY_KEY"
_NONCE_BYTES = 12


class Vault:
    """Each response is bound to its trial, so that it cannot pass for another trial's."""

    def __init__(self, secret: bytes, salt: bytes) -> None:
        derived = Scrypt(salt, 48, n=2**17, r=8, p=1).derive(secret)
        self._cipher = AESGCM(derived[:32])
        self.encryption = Encryption(salt=salt.hex(), check=derived[32:].hex())

    @classmethod
    def create(cls, run_dir: str | None) -> Self:
        """For a new run. With no key in the environment, the first use makes a file of one."""
        source = f"in {KEY_VARIABLE}"
        if not (secret := _typed_key()):
            file = _key_file()
            if run_dir and file.resolve().is_relative_to(user_path(run_dir).resolve()):
                raise UsageError(
                    f"The key {file} would lie in the run's folder. Choose another run_dir, "
                    f"or set {KEY_VARIABLE}."
                )
            if not file.exists():
                _make_key(file)
            if not (secret := file.read_bytes().strip()):
                raise UsageError(
                    f"The key {file} is empty. Restore it, or delete it for a new one."
                )
            source = str(file)
        log.info("Keeping responses, encrypted. Without the key %s they are lost.", source)
        return cls(secret, secrets.token_bytes(16))

    @classmethod
    def open(cls, encryption: Encryption, run: Path) -> Self:
        typed, file = _typed_key(), _key_file()
        if not (typed or file.is_file()):
            raise UsageError(
                f"The responses of {run} are encrypted, and there is no key. Set {KEY_VARIABLE} to "
                f"the one that it ran with, or copy {file} from the machine where it ran."
            )
        vault = cls(typed or file.read_bytes().strip(), bytes.fromhex(encryption.salt))
        if not hmac.compare_digest(vault.encryption.check, encryption.check):
            source = f"in {KEY_VARIABLE}" if typed else file
            other = f", or unset it to use {file}" if typed and file.is_file() else ""
            raise UsageError(
                f"The key {source} is wrong for the responses of {run}. Set {KEY_VARIABLE} to the "
                f"one that it ran with{other}."
            )
        return vault

    def seal(self, key: TrialKey, response: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        plain = response.encode(errors="replace")
        return nonce + self._cipher.encrypt(nonce, plain, json.dumps(key).encode())

    def unseal(self, key: TrialKey, sealed: bytes) -> str | None:
        """None if it was altered."""
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        with suppress(InvalidTag, ValueError):
            return self._cipher.decrypt(nonce, body, json.dumps(key).encode()).decode()
        return None


def _typed_key() -> bytes:
    return os.fsencode(os.environ.get(KEY_VARIABLE, "")).strip()


def _key_file() -> Path:
    return user_config_path("refusal-ray") / "key"


def _make_key(file: Path) -> None:
    """Only its owner can read it, and of two jobs that start at once, both use the first's."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, file)
