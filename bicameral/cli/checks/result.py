"""The result of one check."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "skip", "warn", "fail"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    detail: str
    remedy: str | None = None
    model: str | None = None

    def line(self) -> str:
        subject = f"{self.check} ({self.model})" if self.model else self.check
        text = f"{subject}: {self.detail}" + (f". {self.remedy}" if self.remedy else "")
        return f"{self.status.upper():<5} {' '.join(text.split())}"


def failed(check: str, detail: str, remedy: str) -> CheckResult:
    return CheckResult(check, "fail", detail, remedy)


def verdict(check: str, holds: bool, detail: str, remedy: str) -> CheckResult:
    return CheckResult(check, "ok", detail) if holds else failed(check, detail, remedy)
