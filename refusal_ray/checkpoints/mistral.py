"""Mistral's folders hold a model twice, and vLLM prefers the copy that no trainer reads or writes.

That copy has its chat template in code, so any other template would go unused.
"""

from refusal_ray.checkpoints import hub, prompting
from refusal_ray.checkpoints.tensors import HF_LAYOUTS, MISTRAL_LAYOUTS
from refusal_ray.config.schema import EngineConfig


def mistral_arguments(config: EngineConfig) -> dict[str, str]:
    """For vLLM. A repository as Mistral has published it runs in Mistral's own way."""
    names = hub.files(config.path, config.revision).keys()
    if names.isdisjoint(MISTRAL_LAYOUTS):
        return {}
    arguments, is_folder = {}, not config.revision
    if prompting.adapter_template(config) or (is_folder and prompting.chat_template(config)):
        arguments["tokenizer_mode"] = "hf"
    is_chosen = config.engine_args.keys() & {"config_format", "load_format"}
    if is_folder and not is_chosen and not names.isdisjoint(HF_LAYOUTS):
        arguments |= {"config_format": "hf", "load_format": "hf"}
    return arguments
