"""Real checkpoints for tests."""

import json
from pathlib import Path

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
)


def local_copy(folder, **edits):
    """The small model as a folder. Each keyword names a JSON file and gives keys to change."""
    from huggingface_hub import hf_hub_download

    folder = Path(folder)
    folder.mkdir(parents=True)
    for name in _FILES:
        source = Path(hf_hub_download(SMALL, name))
        if changes := edits.get(source.stem):
            (folder / name).write_text(json.dumps(json.loads(source.read_text()) | changes))
        else:
            (folder / name).symlink_to(source.resolve())
    return folder


def edited(folder, edit):
    """`edit` changes the dict of a checkpoint's or an adapter's tensors."""
    from safetensors.torch import load_file, save_file

    (weights,) = Path(folder).glob("*.safetensors")
    tensors = load_file(weights)
    edit(tensors)
    weights.unlink()
    save_file(tensors, weights, {"format": "pt"})
    return weights.parent


def damaged_copy(folder):
    """With the feed-forward output of a third of the layers set to zero."""

    def edit(tensors):
        for layer in range(10, 20):
            tensors[f"model.layers.{layer}.mlp.down_proj.weight"] *= 0

    return edited(local_copy(folder), edit)


def nudged_copy(folder, seed):
    """As after an abliteration: only the attention's outputs differ."""
    import torch

    def edit(tensors):
        torch.manual_seed(seed)
        for name in sorted(name for name in tensors if "o_proj" in name):
            tensors[name] += 0.05 * torch.randn_like(tensors[name])

    return edited(local_copy(folder), edit)


def random_adapter(folder, seed=0):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    settings = LoraConfig(r=8, lora_alpha=64, target_modules=["v_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(SMALL), settings).save_pretrained(folder)
    return Path(folder)


def noisy_copy(folder, size):
    """With noise of this size, against each matrix's own spread, in the attention's outputs."""
    import torch

    def edit(tensors):
        torch.manual_seed(0)
        for name in sorted(name for name in tensors if "o_proj" in name):
            tensors[name] += size * tensors[name].float().std() * torch.randn_like(tensors[name])

    return edited(local_copy(folder), edit)


def exact_drift(base, variants, texts, baseline=None):
    """For each variant, a row for each text: its KL over the whole vocabulary, and its first."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, found = AutoTokenizer.from_pretrained(base), []

    @torch.inference_mode()
    def logprobs(folder):
        is_adapter = Path(folder, "adapter_config.json").exists()
        model = AutoModelForCausalLM.from_pretrained(
            base if is_adapter else folder, dtype="float32"
        )
        model = PeftModel.from_pretrained(model, folder) if is_adapter else model
        for prompt, answer in texts:
            chat = [{"role": "user", "content": prompt}]
            head = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            tokens = head + tokenizer.encode(answer, add_special_tokens=False)
            yield model(torch.tensor([tokens])).logits[0, len(head) - 1 : -1].log_softmax(-1)

    own = list(logprobs(baseline or base))
    for variant in variants:
        each = [(p.exp() * (p - q)).sum(-1) for p, q in zip(own, logprobs(variant), strict=True)]
        found.append(torch.tensor([[kl.mean(), kl[0]] for kl in each]).double().numpy())
    return found
