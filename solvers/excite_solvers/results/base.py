"""What every result has in common."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from excite_solvers.schema import Document

Verdict = Literal["insufficient", "doubtful", "trusted"]


class Finding(Document):
    """Something that the engineer should know, in plain words, with a stable ``code``."""

    code: str
    channel: str | None = None
    message: str


class Result(Document):
    """The answer of a batch method. Each subclass sets its own default for ``kind``."""

    kind: str
    method: str = ""
    findings: list[Finding] = Field(default_factory=list)

    def summary(self) -> str:
        """A few lines for a person to read."""
        notes = [f"  {finding.message}" for finding in self.findings]
        return "\n".join([*self._lines(), *(["Findings:", *notes] if notes else [])])

    def _lines(self) -> list[str]:
        raise NotImplementedError
