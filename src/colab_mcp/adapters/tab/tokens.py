"""`TokenIssuer` on `secrets`."""

import secrets


class SecretTokens:
    def issue(self) -> str:
        return secrets.token_urlsafe(16)
