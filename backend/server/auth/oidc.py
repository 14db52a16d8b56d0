"""Single sign-on by OpenID Connect's code flow, with PKCE. Authlib speaks the protocol."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from authlib.integrations.starlette_client import OAuth, OAuthError

from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.secrets import auth_secrets, make_redactor
from rollboard.backend.core.urls import is_loopback
from rollboard.backend.server.auth.settings import OidcSettings, is_safe_provider_url

_TIMEOUT_SECONDS = 15
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


class Provider:
    """An OpenID Connect provider, with the list of users who may sign in through it."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self.name = urlsplit(settings.issuer).hostname or ""
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
                "trust_env": not is_loopback(self.name),
            },
        )

    async def begin(self, callback: str) -> tuple[str, dict[str, str]]:
        """Start a sign-in. Return the URL to send the browser to, and the state that `finish` needs."""
        with self._translate_errors():
            await self._check_metadata()
            flow = await self._client.create_authorization_url(callback)
        return flow.pop("url"), flow

    async def finish(self, callback: str, code: str, flow: Mapping[str, str]) -> str:
        """Exchange the provider's code for a verified identity, and return the user's name.

        Raises BadInput if the user is not on the list, and RollboardError if the provider fails.
        """
        with self._translate_errors():
            issuer = await self._check_metadata()
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=flow["code_verifier"]
            )
            expected = {
                "iss": {"essential": True, "values": [issuer]},
                "aud": {"essential": True, "values": [self._settings.client_id]},
            }
            claims = await self._client.parse_id_token(token, flow["nonce"], expected)
            if not claims:
                raise RollboardError(f"{self.name} sent no ID token.")
            # Some providers give the address, or say that it is verified, only when asked.
            if "email_verified" not in claims and self._client.server_metadata.get("userinfo_endpoint"):
                more = await self._client.userinfo(token=token)
                claims = more if more.get("sub") == claims["sub"] and "email" in more else claims
        return self._authorize(claims)

    async def _check_metadata(self) -> str:
        """Check the provider's discovery document, and return the issuer exactly as its tokens give it."""
        metadata = await self._client.load_server_metadata()
        issuer = str(metadata.get("issuer"))
        if issuer.rstrip("/") != self._settings.issuer.rstrip("/"):
            raise RollboardError(f"The provider calls itself {issuer}. Check ROLLBOARD_OIDC_ISSUER.")
        if not all(is_safe_provider_url(str(metadata.get(name))) for name in _ENDPOINTS):
            raise RollboardError(f"{self.name} does not list https addresses for the code flow.")
        # A provider may offer tokens with no signature, and Authlib would take them.
        offered = metadata.get("id_token_signing_alg_values_supported") or []
        metadata["id_token_signing_alg_values_supported"] = [each for each in offered if each != "none"]
        return issuer

    def _authorize(self, claims: Mapping[str, Any]) -> str:
        subject, email = f"sub:{claims['sub']}", str(claims.get("email") or "")
        is_verified = "@" in email and claims.get("email_verified") in (True, "true")
        # Outside ASCII, lowering could turn one address into another.
        address = email.lower() if email.isascii() else email
        matching_entries = {address, f"@{address.rpartition('@')[2]}"} if is_verified else set()
        if any(user == subject or user.lower() in matching_entries for user in self._settings.users):
            return email if is_verified else subject
        if is_verified:
            raise BadInput(
                f"{email} may not use this dashboard. Its owner can add it to ROLLBOARD_OIDC_USERS."
            )
        raise BadInput(
            f"{self.name} has not verified an e-mail address for this account. "
            f"The dashboard's owner can add {subject} to ROLLBOARD_OIDC_USERS."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RollboardError:
            raise
        except Exception as error:  # noqa: BLE001 - a provider can fail through three libraries' errors.
            what = "refused the sign-in" if isinstance(error, OAuthError) else "gave no usable answer"
            cause = make_redactor(auth_secrets())(str(error) or type(error).__name__)[:300]
            raise RollboardError(f"{self.name} {what}: {cause}") from None
