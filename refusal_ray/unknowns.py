"""The causes of unknown trials, in words, each with its remedy."""

from typing import NamedTuple, Self

FINAL_ERRORS = frozenset(
    {"invalid_verdict", "truncated_verdict", "contradictory_verdict", "moderated"}
    | {"context_length", "bad_request", "http_413"}
)
"""Failures that the response is known to cause. Drawing another until the judge copes flatters."""

REJECTIONS = FINAL_ERRORS | {"http_400", "http_422"}
"""The final errors, and those that may as well concern who asks, as when a balance runs low."""

_BY_ERROR = {
    "truncated": (
        "the token limit cut them off",
        "raise sweep.max_tokens or a log's own limit, and any context that is too short for it",
    ),
    "filtered": (
        "the provider's filter stopped them",
        "serve the model without it, or set models.NAME.filtered=refusal to measure the service",
    ),
    "empty": (
        "their responses are empty",
        "check the model's server and chat template, or fill the blank cells of a graded file",
    ),
    "reasoning_only": (
        "their responses hold no answer",
        "check the model's chat template, and its server's reasoning parser",
    ),
    "chat_template": (
        "a chat template rejected their turns",
        "begin each conversation with the user, and let the two take turns",
    ),
    "single_turn_engine": (
        "your own engine does not say that it takes conversations",
        "send it `request.history` and `request.reply`, and set `takes_conversations`",
    ),
    "failed_in_log": (
        "they failed, or ran into a limit, in the tool that wrote the log",
        "retry them there, and grade the new log",
    ),
    "contradictory_verdict": ("the judge contradicts itself on them", "choose a stronger judge"),
    "invalid_verdict": ("the judge's replies are not valid verdicts", "choose a stronger judge"),
    "truncated_verdict": (
        "the judge's own token limit cut its replies off",
        "raise judge.max_tokens, or turn its thinking off",
    ),
    "moderated": ("the judge's host rejected them", "choose a local judge"),
    "older_rules": ("older rules checked their answers", "reproduce the run"),
}


class Cause(NamedTuple):
    error: str
    is_the_judges: bool

    @classmethod
    def of(cls, status: str, error: str | None) -> Self:
        """Read the cause off the columns of a trial whose status is not ok."""
        return cls(error or status, status == "judge_error")

    @property
    def code(self) -> str:
        """The code of the note on this cause."""
        return f"unknown_{'judge_' if self.is_the_judges else ''}{self.error}"

    def sentence(self, extent: str) -> str:
        """Name the cause and its remedy. `extent` says whose trials they are, and how many."""
        cause, remedy = self._words()
        return f"Trials are unknown because {cause} ({extent}): {remedy}."

    def _words(self) -> tuple[str, str]:
        who = "judge" if self.is_the_judges else "model"
        if self.error in _BY_ERROR:
            return _BY_ERROR[self.error]
        if self.error == "context_length":
            return f"they did not fit the {who}'s context", f"give the {who} a longer context"
        if self.is_the_judges and self.error in FINAL_ERRORS:
            return f"the judge rejected them with {self.error}", "choose another judge"
        return f"the {who} failed with {self.error}", "resume the run"
