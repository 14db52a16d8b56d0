"""An OpenID Connect provider that signs in whoever a test names, and can be made to answer wrongly."""

import base64
import hashlib
import json
import secrets
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from support.hosts import http_server

CLIENT_ID, CLIENT_SECRET = "board", "the-clients-secret"
ADA = {"sub": "1", "email": "Ada@example.org", "email_verified": True}


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _json(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


def new_key():
    return RSAKey.generate_key(2048, {"kid": "only"})


class Provider:
    def __init__(self):
        self._key, self._grants = new_key(), {}
        self.reset()

    def reset(self):
        self.claims, self.userinfo, self.key = ADA, {}, self._key
        self.is_down = self.refuses = False

    @contextmanager
    def running(self):
        with http_server(self._answer) as self.url:
            yield self

    def variables(self, users):
        values = {"ISSUER": self.url, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET, "USERS": users}
        return {f"ROLLBOARD_OIDC_{name}": value for name, value in values.items()}

    def _answer(self, request, body):
        address = urlsplit(request.path)
        if self.is_down:
            return 503, {}, b"down"
        match address.path:
            case "/authorize":
                return self._authorize(dict(parse_qsl(address.query)))
            case "/token":
                return self._token(request.headers["Authorization"], dict(parse_qsl(body.decode())))
            case "/keys":
                return _json(KeySet([self._key]).as_dict(private=False))
            case "/userinfo":
                return _json(self.userinfo)
        return _json(
            {
                "issuer": self.url,
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "userinfo_endpoint": f"{self.url}/userinfo",
                "jwks_uri": f"{self.url}/keys",
                "id_token_signing_alg_values_supported": ["RS256", "none"],
            }
        )

    def _authorize(self, asked):
        self._grants[code := secrets.token_hex(8)] = asked
        answer = {"error": "<b>access_denied</b>"} if self.refuses else {"code": code}
        return (
            302,
            {"Location": f"{asked['redirect_uri']}?{urlencode({**answer, 'state': asked['state']})}"},
            b"",
        )

    def _token(self, authorization, form):
        asked = self._grants.pop(form["code"], {})
        challenge = _encoded(hashlib.sha256(form["code_verifier"].encode()).digest())
        client = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        expected = (client, asked.get("code_challenge"), asked.get("redirect_uri"))
        if (authorization, challenge, form["redirect_uri"]) != expected:
            return _json({"error": "invalid_grant"}, 400)
        now = int(time.time())
        usual = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        claims = {**usual, **self.claims}
        if self.key is None:
            parts = ({"alg": "none", "kid": "only"}, claims)
            token = "".join(f"{_encoded(json.dumps(part).encode())}." for part in parts)
        else:
            token = jwt.encode({"alg": "RS256", "kid": "only"}, claims, self.key)
        return _json({"access_token": "access", "token_type": "Bearer", "id_token": token})
