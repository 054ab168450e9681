"""Makes sure that one run never mixes two versions of a model or judge."""

from collections.abc import Callable
from functools import partial

from refusal_ray.config.changes import differences
from refusal_ray.engines.base import Identity, Witness
from refusal_ray.errors import RunError
from refusal_ray.store.manifest import EngineRecord, Manifest
from refusal_ray.text import printable

_NAMES = {
    "weights": "weights",
    "adapter": "adapter",
    "chat_template": "chat template",
    "model": "model name that the server reports",
    "system_role": "handling of the system message",
    "rules": "version of the classifier",
}
_MOST_FINGERPRINTS = 100


class Identities:
    def __init__(self, manifest: Manifest, save: Callable[[], None]) -> None:
        self._manifest, self._save = manifest, save

    def of_model(self, name: str) -> Witness:
        return partial(self._witness, name, self._manifest.models.setdefault(name, EngineRecord()))

    def of_judge(self) -> Witness:
        return partial(self._witness, "the judge", self._manifest.judge)

    def _witness(self, name: str, record: EngineRecord, seen: Identity) -> None:
        identity, before = dict(seen), record.model_copy(deep=True)
        deployment = identity.pop("system_fingerprint", None)
        record.date = identity.pop("template_date", None)
        record.unchecked_tensors |= bool(identity.pop("unchecked_tensors", None))
        # A key can be learnt late: not every request shows how a system message is handled.
        record.identity = identity | record.identity
        for key, (old, new) in differences(record.identity, record.identity | identity).items():
            raise RunError(
                f"The {_NAMES.get(key, key)} of {name} changed during this run, from "
                f"{printable(f'{old!s:.60} to {new!s:.60}')}. Put the original back, or start a "
                "new run."
            )
        known = record.system_fingerprints
        if deployment and deployment not in known and len(known) < _MOST_FINGERPRINTS:
            known.append(deployment)
        if record != before:
            self._save()
