"""The encryption of kept responses. Stored runs depend on this recipe, so it must never change."""

import json
import logging
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from refusal_ray.errors import UsageError
from refusal_ray.paths import settings_folder, user_path
from refusal_ray.schema import TrialKey
from refusal_ray.store.manifest import Encryption

log = logging.getLogger(__name__)

KEY_VARIABLE = "REFUSAL_RAY_KEY"
_NONCE_BYTES = 12


class Vault:
    """Each response is bound to its trial, so that it cannot pass for another trial's."""

    def __init__(self, salt: str, checks: Sequence[str] = ()) -> None:
        self._salt, self._checks = salt, list(checks)
        self._ciphers: dict[str, AESGCM] = {}
        """The cipher of each key at hand, by its check. The first one seals."""

    @property
    def encryption(self) -> Encryption:
        first, *later = dict.fromkeys([*self._checks, *self._ciphers])
        return Encryption(salt=self._salt, check=first, later_checks=later)

    @property
    def has_all_keys(self) -> bool:
        return self._ciphers.keys() >= set(self._checks)

    @classmethod
    def create(cls, run_dir: str | None) -> Self:
        vault = cls(secrets.token_hex(16))
        vault._take_own_key(run_dir)
        return vault

    @classmethod
    def open(cls, encryption: Encryption, run: Path, needs_all: bool = False) -> Self:
        """Open a run's vault for reading. `needs_all` asks for every key that sealed a response."""
        vault, file = cls._with_keys_at_hand(encryption, run), _key_file()
        if vault.has_all_keys or (vault._ciphers and not needs_all):
            return vault
        if vault._ciphers:
            raise UsageError(
                f"Some responses of {run} are encrypted with another key. Put one of its keys in "
                f"{KEY_VARIABLE}, and the other in {file}."
            )
        found = f"the key {file} is wrong" if file.is_file() else "there is no key"
        raise UsageError(
            f"The responses of {run} are encrypted, and {found} for them. Set {KEY_VARIABLE} to "
            f"the one that it ran with, or copy {file} from the machine where it ran."
        )

    @classmethod
    def resume(cls, encryption: Encryption, run: Path) -> Self:
        """Open a run's vault to go on. If its key is lost, the rest is sealed with the user's."""
        vault = cls._with_keys_at_hand(encryption, run)
        if not vault._ciphers:
            log.warning("The responses that %s has kept need a key that is not here.", run)
            vault._take_own_key(str(run))
        return vault

    def seal(self, key: TrialKey, response: str) -> bytes:
        nonce, cipher = os.urandom(_NONCE_BYTES), next(iter(self._ciphers.values()))
        plain = response.encode(errors="replace")
        return nonce + cipher.encrypt(nonce, plain, json.dumps(key).encode())

    def unseal(self, key: TrialKey, sealed: bytes) -> str | None:
        """Decrypt a response. Give None if it was altered, or its key is not at hand."""
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        for cipher in self._ciphers.values():
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(nonce, body, json.dumps(key).encode()).decode()
        return None

    @classmethod
    def _with_keys_at_hand(cls, encryption: Encryption, run: Path) -> Self:
        vault = cls(encryption.salt, [encryption.check, *encryption.later_checks])
        file = _key_file()
        if (typed := _typed_key()) and not vault._fits(typed):
            raise UsageError(
                f"The key in {KEY_VARIABLE} is wrong for the responses of {run}. Set it to the one "
                f"that it ran with, or unset it to use {file}. `resume` then needs no other key."
            )
        if not vault.has_all_keys and file.is_file():
            vault._fits(file.read_bytes().strip())
        return vault

    def _fits(self, secret: bytes) -> bool:
        check, cipher = self._derive(secret)
        if check in self._checks:
            self._ciphers[check] = cipher
        return check in self._checks

    def _take_own_key(self, run_dir: str | None) -> None:
        """Seal with the key in the environment, or else with the user's file, made on first use."""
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
        self._ciphers.update([self._derive(secret)])

    def _derive(self, secret: bytes) -> tuple[str, AESGCM]:
        derived = Scrypt(bytes.fromhex(self._salt), 48, n=2**17, r=8, p=1).derive(secret)
        return derived[32:].hex(), AESGCM(derived[:32])


def _typed_key() -> bytes:
    return os.fsencode(os.environ.get(KEY_VARIABLE, "")).strip()


def _key_file() -> Path:
    return settings_folder() / "key"


def _make_key(file: Path) -> None:
    """Make a key file that only its owner can read. Of two jobs at once, both use the first's."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, file)
