"""Why an engine did not load, read from its own log, and the setting that would help.

vLLM fails in a child process, and tells its parent only to look above.
"""

import re
from collections.abc import Iterable
from pathlib import Path

_TAIL_BYTES = 200_000
_MOST_ERRORS, _LONGEST_ERROR = 3, 700
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Such as "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:99] ".
_PREFIX = re.compile(r"(?:\([^()]*pid=\d+[^()]*\) )*(?:([A-Z]+) [\d-]+ [\d:.]+ \[[^]]*\] )?")
_ERROR = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception)(?:: .*)?)")
_POINTS_ELSEWHERE = re.compile(r"[Ss]ee (?:root cause above|stack trace)|EngineD(?:eadError|ied)")
# The first pattern that is found in the cause decides.
_REMEDIES = {
    r"^UsageError": "",
    r"holds a context of": "Free the GPU, lower sweep.max_tokens, or give the cache more room with "
    "{key}.engine_args.gpu_memory_utilization or {key}.tensor_parallel. On CPUs, raise "
    "VLLM_CPU_KVCACHE_SPACE. To run with less, set {key}.engine_args.max_model_len.",
    r"NaNs detected": "Its numbers overflow. Set {key}.engine_args.dtype to bfloat16 or float32.",
    r"KV cache|memory for the cache blocks": "Lower {key}.engine_args.max_model_len, or give the "
    "cache more room with {key}.engine_args.gpu_memory_utilization or {key}.tensor_parallel. On "
    "CPUs, raise VLLM_CPU_KVCACHE_SPACE.",
    r"Free memory on device": "Another process holds part of the GPU. End it, or lower "
    "{key}.engine_args.gpu_memory_utilization.",
    r"Mamba cache|when warming up": "Lower {key}.engine_args.max_num_seqs.",
    r"(?i:out ?of ?memory)": "Use a larger GPU or share of one. With vLLM, raise "
    "{key}.tensor_parallel, or lower {key}.engine_args.max_num_batched_tokens and max_num_seqs.",
    r"SafetensorError|UnpicklingError|PytorchStreamReader|[Ww]eight files.* missing": "A weight "
    "file is damaged or incomplete. Copy or download {key}.path again.",
    r"GatedRepo|401 Client Error": "Accept the terms of {key}.path on the Hub, and set HF_TOKEN.",
    r"No space left|Disk quota": "Free some disk on that node, or point its HF_HOME elsewhere.",
    r"nvcc|DeepGEMM|CUDA_HOME": "Install CUDA's toolkit on that node, and name it in CUDA_HOME.",
    r"driver.* (?:too old|insufficient)": "Upgrade that node's NVIDIA driver.",
    r"batch.invarian": "Set {key}.needs.ordinary_kernels=true, or sweep.batch_invariant=false.",
    r"trust_remote_code": "If you trust its code, set {key}.engine_args.trust_remote_code=true.",
    r"divisible by": "Change {key}.tensor_parallel.",
    r"max_model_len": "Lower {key}.engine_args.max_model_len.",
    r"unexpected keyword argument": "Correct {key}.engine_args.",
    r"not supported for now|Unknown quantization": "Try {key}.engine=transformers.",
    r"expected target modules": "vLLM adapts no such module. Use {key}.engine=transformers.",
    r"process or node died|Failed core proc": "If the system killed it for memory, give the job "
    "more RAM or lower {key}.replicas.",
    # These messages name their own remedy.
    r"ignore_tensors|load_minutes|Upgrade transformers|Remove it": "",
    r"": "Check {key}.path and {key}.engine_args.",
}


def read_logs(starts: Iterable[tuple[str, int]]) -> str:
    """Read the end of each file, from no earlier than the offset beside its name."""
    texts = []
    for name, start in starts:
        with Path(name).open("rb") as file:
            file.seek(max(start, Path(name).stat().st_size - _TAIL_BYTES))
            texts.append(file.read().decode(errors="replace"))
    return _COLOUR.sub("", "".join(texts))


def root_cause(raised: str, log: str, has_died: bool = False) -> str:
    """The error that was `raised` or, if it only points elsewhere, the first ones in the log."""
    if not (has_died or _POINTS_ELSEWHERE.search(raised)):
        return raised
    errors: dict[str, None] = {}
    for line in log.splitlines():
        prefix = _PREFIX.match(line)
        # A warning can quote an error that vLLM has got past.
        if prefix and prefix[1] in (None, "ERROR", "CRITICAL"):
            error = _ERROR.fullmatch(line, prefix.end())
            if error and not _POINTS_ELSEWHERE.search(line):
                errors[error[1][:_LONGEST_ERROR]] = None
    logged = list(errors)[:_MOST_ERRORS]
    return "\n".join([raised, *logged] if has_died or not logged else logged)


def remedy(key: str, cause: str) -> str:
    return next(text for sign, text in _REMEDIES.items() if re.search(sign, cause)).format(key=key)
