"""What the page keeps about the server that it is connected to."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.inspector import Overview


@dataclass
class Inspection:
    overview: Overview
    values: dict[str, Any]  # The last settings that were valid.
    edits: dict[str, Any]  # The definition as typed. Streamlit forgets widgets when another page is shown.
    session: str | None = None
    preflight: Preflight | None = None
    checked_values: dict[str, Any] | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def key(self, name: str) -> str:
        """A widget's key, so that none carries its value over to another server."""
        return f"{self.id}-{name}"
