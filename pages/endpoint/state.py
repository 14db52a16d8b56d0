"""What the endpoint page remembers between draws."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.inspector import Overview


@dataclass
class Inspection:
    """One connection to a server, and the task being made from it. It lives in Streamlit's session state."""

    overview: Overview
    values: dict[str, Any]  # The last settings that were valid.
    edits: dict[str, Any]  # The definition as typed. Streamlit forgets widgets when another page is shown.
    session: str | None = None
    preflight: Preflight | None = None
    checked_values: dict[str, Any] | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def key(self, name: str) -> str:
        """Return a widget key for this connection alone, so that no value carries over to another server."""
        return f"{self.id}-{name}"
