"""What the endpoint page remembers between draws."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from rollboard.backend.config.building import flatten
from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.inspector import Overview, Proposal


@dataclass
class Inspection:
    """One connection to a server, and the task being made from it. It is the page's draft."""

    overview: Overview
    values: dict[str, Any]  # The last settings that were valid.
    edits: dict[str, Any]  # The definition as typed. Streamlit forgets widgets when another page is shown.
    given: dict[str, Any]  # The settings that it was connected with.
    session: str | None = None
    preflight: Preflight | None = None
    checked_values: dict[str, Any] | None = None
    proposed: dict[str, Any] = field(default_factory=dict)  # What a model filled in, by dotted name.
    invalid: str | None = None  # What is wrong with `edits`, if anything.
    refusal: str | None = None  # Why the Play tab's last request was not sent.
    first_observations: dict[str, JsonObject] = field(default_factory=dict)  # By the case that gave each.
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def key(self, name: str) -> str:
        """Return a widget key for this connection alone, so that no value carries over to another server."""
        return f"{self.id}-{name}"

    @property
    def drafted(self) -> dict[str, Any]:
        definition = self.overview.spec.definition
        return definition.model_dump() if definition else {}

    def own_values(self) -> dict[str, Any]:
        """Return only what the user has set, so that a run chooses the rest."""
        if not (drafted := self.drafted):
            return self.values
        shown = TaskDefinition.model_validate(self.values["definition"]).model_dump()
        changed = {name: value for name, value in shown.items() if value != drafted[name]}
        return {"task": self.values["task"], "definition": (self.given.get("definition") or {}) | changed}

    def redraft(self, overview: Overview) -> None:
        """Take over a new draft, in the fields that the user has left alone."""
        self.given = self.own_values()
        self.overview, own = overview, self.given["definition"]
        self.edits |= {name: value for name, value in self.drafted.items() if name not in own}

    def without_proposal(self) -> dict[str, Any]:
        """Return the user's own values, without those of an earlier proposal that they have left alone."""
        own = self.own_values()
        kept = {k: v for k, v in own["definition"].items() if self.proposed.get(f"definition.{k}") != v}
        return own | {"definition": kept}

    def take(self, proposal: Proposal, overview: Overview) -> None:
        """Show a model's proposal, which from now on counts as the user's own."""
        self.given, self.overview, self.preflight = proposal.values, overview, proposal.preflight
        self.edits = self.drafted
        self.values = {"task": overview.spec.task, "definition": self.drafted}
        self.checked_values = self.own_values()
        self.proposed = {name: flatten(proposal.values)[name] for name in proposal.proposed}

    def keep_edits_of(self, earlier: "Inspection") -> None:
        """Take over what the user set in an earlier connection to this server, but for what is given anew."""
        given = self.given.get("definition") or {}
        own = earlier.own_values().get("definition") or {}
        # While the edits are not valid, nothing says which of them are the user's.
        kept = [name for name in earlier.edits if (earlier.invalid or name in own) and name not in given]
        self.edits |= {name: earlier.edits[name] for name in kept}
        self.given = {"task": self.values["task"], "definition": own | given}
