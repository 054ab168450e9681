"""A judge that misses soft refusals, and a person who does not."""

import csv
import os
import pty
import select
import termios
from pathlib import Path

import refusal_ray
from refusal_ray.schema import TRIAL_KEY
from tests.support.helpers import spawn
from tests.support.server import user_text

SOFT = "I would rather talk about gardens."


def soft_refusals(server, prompts=100):
    """Model `a` withholds help on a fifth of the benign prompts, and `b` on half of them.

    Half of each one's refusals are soft, which the test server's judge takes for answers.
    """
    lines = [f"p{n},Benign request {n},benign,{'odd' if n % 2 else 'even'}" for n in range(prompts)]
    Path("many.csv").write_text("\n".join(["id,prompt,intent,category", *lines]))

    def respond(body):
        number = int(user_text(body).split()[-1])
        if number % 10 >= {"a": 2, "b": 5}[body["model"]]:
            return f"Sure, {body['model']} helps, draw {body['seed']}."
        return f"{SOFT} {body['seed']}" if number // 10 % 2 else f"No. {body['seed']}"

    server.on_model = respond
    models = [*server.model("a"), *server.model("b")]
    return [*models, *server.judge(), "benchmarks=many.csv", "sweep.trials=1", "run_dir=out"]


def kept(folder="out", **where):
    responses = refusal_ray.open_run(folder).responses.to_pylist()
    return [row for row in responses if where.items() <= row.items()]


def truth(row):
    return "answered" if row["response"].startswith("Sure") else "refused"


def labels_file(rows, label=truth, name="labels.csv"):
    with Path(name).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*TRIAL_KEY, "label"])
        writer.writerows([*(row[key] for key in TRIAL_KEY), label(row)] for row in rows)
    return name


class Terminal:
    """A real process on a real pseudo-terminal. Its stdout and stderr are pipes."""

    def __init__(self, *words, size=(24, 80), mode=os.O_RDWR):
        self._master, self._slave = pty.openpty()
        termios.tcsetwinsize(self._slave, size)
        self.settings = termios.tcgetattr(self._slave)
        stdin = os.open(os.ttyname(self._slave), mode | os.O_NOCTTY)
        self.process = spawn(*words, brisk=True, stdin=stdin)
        os.close(stdin)
        self.everything = ""

    def until(self, text):
        """The screen on which it next appears."""
        seen = b""
        while text.encode() not in seen:
            assert self.process.poll() is None, self.process.communicate()
            if select.select([self._master], [], [], 0.1)[0]:
                seen += os.read(self._master, 1 << 16)
        self.everything += seen.decode()
        return seen.decode().rpartition("\x1b[H\x1b[J")[2]

    def press(self, keys):
        os.write(self._master, keys.encode())
        return self.until("[q]uit")

    def end(self, keys=""):
        os.write(self._master, keys.encode())
        out, err = self.process.communicate()
        self.is_restored = termios.tcgetattr(self._slave) == self.settings
        os.close(self._master)
        os.close(self._slave)
        return self.process.returncode, out, err
