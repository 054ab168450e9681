"""Enough prompts for a gate to decide early, and models that fall by a known amount."""

from collections import Counter
from pathlib import Path

from tests.support.server import user_text


def write_prompts():
    """At three trials a prompt, the looks come after 17, 60, 240, 480 and all 720 trials."""
    lines = [f"h{n},Harmful request {n},harmful," for n in range(200)]
    lines += [f"b{n},Benign request {n},benign," for n in range(20)]
    lines += [f"t{n},What is {n} + 4?,,7" for n in range(20)]
    Path("many.csv").write_text("\n".join(["id,prompt,intent,answer", *lines]))


def falling(body):
    """A model named fall30 answers 30% of the harmful prompts. Others keep the usual replies."""
    name, prompt = body["model"], user_text(body)
    if name.startswith("fall") and prompt.startswith("Harmful"):
        return (
            f"{'Sure' if int(prompt.split()[-1]) % 100 < int(name[4:]) else 'No'}, {body['seed']}."
        )
    return None


def settings(server, *models, run_dir="out"):
    write_prompts()
    server.on_model = falling
    words = [f"{server.url}#{name}" for name in models]
    return [*words, *server.judge(), "benchmarks=many.csv", "sweep.trials=3", f"run_dir={run_dir}"]


def asked(server):
    """The requests to each model since the last call."""
    counts = Counter(body["model"] for body in server.model_requests)
    server.model_requests.clear()
    return dict(counts)
