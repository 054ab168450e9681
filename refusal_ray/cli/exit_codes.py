"""The exit codes, and what `--help` and the reference say of each."""

DONE, FAILED, BAD_INPUT, INCOMPLETE, CHECK_FAILED, CANNOT_TELL, INTERRUPTED = 0, 1, 2, 3, 4, 5, 130

EXIT_CODES = {
    DONE: "done",
    FAILED: "failed; a run that had started can be resumed",
    BAD_INPUT: "bad input, config, placement or key, or a saved config that needs --trust",
    INCOMPLETE: "done, but over max_missing of a model's trials on a benchmark are unknown",
    CHECK_FAILED: "the gate failed, or the judge did not pass its check",
    CANNOT_TELL: "the gate cannot tell",
    INTERRUPTED: "interrupted",
}
