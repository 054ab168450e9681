"""The entry point: logging, exit codes, and errors without tracebacks."""

import errno
import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from refusal_ray.cli.arguments import BAD_INPUT, FAILED, INTERRUPTED, parse
from refusal_ray.errors import RunError, UsageError
from refusal_ray.text import printable_lines

_UNUSABLE_PATH = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST


class _Stderr(logging.Handler):
    """Looks up stderr for each line, since the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable_lines(record.getMessage()), file=sys.stderr)


_HANDLER = _Stderr()


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parse(words)
    log = logging.getLogger("refusal_ray")
    log.setLevel(logging.INFO)
    log.addHandler(_HANDLER)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # The demo judge shares its cores with the model, and spinning threads would stall both.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # These imports are late, so that --help is instant.
        from refusal_ray.cli.commands import COMMANDS
        from refusal_ray.cli.output import Output

        output = Output(arguments.json, arguments.full)
        # Ray prints its warnings to stdout, where they would break the JSON.
        with redirect_stdout(sys.stderr):
            code = COMMANDS[arguments.command](arguments, output)
        output.close()
        return code
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (UsageError, RunError, OSError) as error:
        log.error("error: %s", error)
        _suggest(error, words, arguments)
        unusable_path = isinstance(error, OSError) and error.errno in _UNUSABLE_PATH
        return BAD_INPUT if isinstance(error, UsageError) or unusable_path else FAILED
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.removeHandler(_HANDLER)


def _suggest(error: Exception, words: Sequence[str], arguments: Namespace) -> None:
    """Repeat the command with a judge that can run."""
    from refusal_ray.cli.again import with_judge
    from refusal_ray.cluster.placement import NoRoom

    if isinstance(error, NoRoom) and error.judge:
        print(printable_lines(with_judge(words, arguments.overrides, error.judge)), file=sys.stderr)
