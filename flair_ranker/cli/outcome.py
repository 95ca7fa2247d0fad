"""What a command gives: text for people, and the same for scripts."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    text: str
    document: dict[str, Any]
    interrupted: bool = False
