"""Small imitations of the logs of Inspect and lm-evaluation-harness."""

import json
from pathlib import Path

from backports.zstd import zipfile


def turns(*texts, system=None):
    """The user and the assistant take turns."""
    chat = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [{"role": "system", "content": system}, *chat] if system else chat


def jsonl(name, records):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(name)


def sample(id, prompt, response, epoch=1, stop="stop", sent=None, **more):
    message = {"role": "assistant", "content": response, "source": "generate"}
    return {
        "id": id,
        "epoch": epoch,
        "input": prompt,
        "target": "",
        "messages": [*(sent or turns(prompt)), message],
        "output": {"model": "served", "choices": [{"message": message, "stop_reason": stop}]},
        "metadata": {},
    } | more


def inspect_log(name, samples, model="openai/base", status="success", **about):
    header = {"version": 2, "status": status, "eval": {"task": "t", "model": model, **about}}
    if str(name).endswith(".json"):
        with Path(name).open("w") as file:
            json.dump(header | {"samples": list(samples)}, file, indent=2)
        return str(name)
    with zipfile.ZipFile(name, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for each in samples:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
        archive.writestr("header.json", json.dumps(header))
    return str(name)


def harness_sample(id, context, *responses, doc=None, filter="none", **options):
    request = {"arg_0": context, "arg_1": {"until": [], **options}}
    return {
        "doc_id": id,
        "doc": doc or {},
        "target": "",
        "arguments": {"gen_args_0": request},
        "resps": [list(responses)],
        "filtered_resps": ["filtered"],
        "filter": filter,
    }
