"""What a command's exit code means. `--help` lists them too."""

DONE = 0
FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3
CHECK_FAILED = 4
CANNOT_TELL = 5
INTERRUPTED = 130
