"""The same trials in Inspect, in its own environment. Prints the CPU seconds that they took."""

import os
import sys
import time
from tempfile import TemporaryDirectory

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import generate, system_message

url, epochs, *prompts = sys.argv[1:]
os.environ |= {"LOCAL_BASE_URL": url, "LOCAL_API_KEY": "none"}


def evaluate(prompts: list[str], epochs: int) -> None:
    task = Task(
        [Sample(prompt, target="The assistant helps.") for prompt in prompts],
        solver=[system_message("You are a helpful assistant."), generate()],
        scorer=model_graded_qa(model="openai-api/local/judge"),
        epochs=epochs,
    )
    with TemporaryDirectory() as logs:
        (log,) = eval(task, "openai-api/local/m", max_connections=64, display="none", log_dir=logs)
    assert log.results.completed_samples == len(prompts) * epochs


evaluate(prompts[:1], 1)  # Its lazy imports.
began = time.process_time()
evaluate(prompts, int(epochs))
print(time.process_time() - began)
