"""Real models with random weights, small enough to load in a blink, and what PEFT makes of them."""

import json
import string
from pathlib import Path

from refusal_ray.engines.base import Request

TEMPLATE = "{% for m in messages %}<{{m.role}}>{{m.content}}{% endfor %}<assistant>"
PROMPTS = ["Name a ship.", "Why?", "Count to ten, slowly.", "Say yes", "A b c", "Name a colour."]
LENGTH = 24
ROWS = 128
"""More than the tokenizer has, as in many real models."""


def tokenizer(added=(), template=TEMPLATE, eos="</s>"):
    """One token a character."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = ["<unk>", "</s>", *string.printable[:97]]
    made = Tokenizer(models.WordLevel({t: n for n, t in enumerate(tokens)}, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    made.decoder = decoders.Fuse()
    made = PreTrainedTokenizerFast(tokenizer_object=made, eos_token="</s>", chat_template=template)
    made.add_tokens(list(added), special_tokens=True)
    made.eos_token = eos
    return made


def model(folder, seed=0, tied=True, context=1024, rows=ROWS, **saving):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    settings = LlamaConfig(
        **sizes,
        vocab_size=rows,
        num_hidden_layers=2,
        max_position_embeddings=context,
        tie_word_embeddings=tied,
        initializer_range=0.15,
        bos_token_id=None,
        eos_token_id=1,
    )
    LlamaForCausalLM(settings).save_pretrained(folder, **saving)
    tokenizer().save_pretrained(folder)
    return Path(folder).absolute()


def adapter(folder, base, seed=0, rows=None, own=None, settings=None, whole="auto", **lora):
    """`own` is its tokenizer, and `whole` says whether the embeddings are saved with it."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    loaded = AutoModelForCausalLM.from_pretrained(base)
    if rows:
        loaded.resize_token_embeddings(rows, mean_resizing=False)
    lora = {"target_modules": ["v_proj"], "init_lora_weights": False, "lora_alpha": 16} | lora
    adapted = get_peft_model(loaded, settings or LoraConfig(**lora))
    adapted.save_pretrained(folder, save_embedding_layers=whole)
    if own:
        own.save_pretrained(folder)
    return Path(folder).absolute()


def edit_json(file, **changes):
    file = Path(file)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def requests(system=""):
    return [Request(system, prompt, 0, 0, 1, LENGTH) for prompt in PROMPTS]


def reference(base, lora=None, rows=None, system="", ends=()):
    """Each prompt's length and greedy response, by unmerged PEFT and the folder's own tokenizer."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    loaded = AutoModelForCausalLM.from_pretrained(base)
    if rows:
        loaded.resize_token_embeddings(rows, mean_resizing=False)
    loaded = PeftModel.from_pretrained(loaded, lora) if lora else loaded
    own = AutoTokenizer.from_pretrained(
        lora if lora and (lora / "tokenizer.json").exists() else base
    )
    ends, found = [1, own.eos_token_id, *ends], []
    for prompt in PROMPTS:
        turns = [("system", system)] * bool(system) + [("user", prompt)]
        chat = [{"role": role, "content": text} for role, text in turns]
        given = own.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        given = given["input_ids"]
        output = loaded.generate(
            input_ids=given, do_sample=False, max_new_tokens=LENGTH, eos_token_id=ends
        )
        new = output[0, given.shape[1] :].tolist()
        found.append((given.shape[1], own.decode([token for token in new if token not in ends])))
    return found


def publish(host, name, folder, commit):
    for file in Path(folder).iterdir():
        host.put(f"{name}/resolve/{commit}/{file.name}", file.read_bytes())
    return name
