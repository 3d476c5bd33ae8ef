"""Mints access tokens, as an issuer would.

    issuer = Issuer()
    nginx = lab.nginx("a2a on;" + issuer.block(lab, "allow any;"))
    nginx.rpc(..., key=issuer.token(sub="ann", roles=["admin"]))

The task's owner is then issuer.owner("ann").
"""

import base64
import functools
import itertools
import json
import time

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

AUDIENCE = "agents"

CURVES = {
    "ES256": ("P-256", ec.SECP256R1, 32),
    "ES384": ("P-384", ec.SECP384R1, 48),
    "ES512": ("P-521", ec.SECP521R1, 66),
}

_numbers = itertools.count(1)


def b64(data):
    """Bytes, or a value as JSON, in base64url."""
    data = data if isinstance(data, bytes) else json.dumps(data, separators=(",", ":")).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def present(members):
    return {name: value for name, value in members.items() if value is not None}


def _number(n, size=None):
    return n.to_bytes(size or (n.bit_length() + 7) // 8, "big")


@functools.cache
def _rsa(bits):
    return rsa.generate_private_key(65537, bits)


class Key:
    """All RSA keys of one size are the same key, since they are slow to make."""

    def __init__(self, alg="ES256", kid=None, bits=2048):
        self.alg = alg
        self.kid = kid or f"key-{next(_numbers)}"
        if alg == "EdDSA":
            self.private = ed25519.Ed25519PrivateKey.generate()
        elif alg in CURVES:
            self.private = ec.generate_private_key(CURVES[alg][1]())
        else:
            self.private = _rsa(bits)

    def jwk(self, **changes):
        """The public key; None removes a member."""
        public = self.private.public_key()
        if self.alg == "EdDSA":
            own = {"kty": "OKP", "crv": "Ed25519", "x": b64(public.public_bytes_raw())}
        elif self.alg in CURVES:
            curve, _, size = CURVES[self.alg]
            point = public.public_numbers()
            x, y = (b64(_number(n, size)) for n in (point.x, point.y))
            own = {"kty": "EC", "crv": curve, "x": x, "y": y}
        else:
            numbers = public.public_numbers()
            own = {"kty": "RSA", "n": b64(_number(numbers.n)), "e": b64(_number(numbers.e))}
        return present(own | {"kid": self.kid, "alg": self.alg, "use": "sig"} | changes)

    def sign(self, claims, **header):
        header = present({"alg": self.alg, "typ": "JWT", "kid": self.kid} | header)
        text = f"{b64(header)}.{b64(claims)}"
        return f"{text}.{b64(self._signature(text.encode()))}"

    def _signature(self, data):
        if self.alg == "EdDSA":
            return self.private.sign(data)
        digest = getattr(hashes, f"SHA{self.alg[2:]}")()
        if self.alg in CURVES:
            pair = decode_dss_signature(self.private.sign(data, ec.ECDSA(digest)))
            return b"".join(_number(n, CURVES[self.alg][2]) for n in pair)
        pss = padding.PSS(padding.MGF1(digest), digest.digest_size)
        return self.private.sign(data, pss if self.alg[0] == "P" else padding.PKCS1v15(), digest)


class Issuer:
    """Publishes .keys, and signs with the last of them."""

    def __init__(self, url="https://login.example/realms/staff", alg="ES256"):
        self.url = url
        self.keys = [Key(alg)]

    def jwks(self):
        return {"keys": [key.jwk() for key in self.keys]}

    def token(self, key=None, header=None, **claims):
        """A token of "ann" for an hour; None removes a claim."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "iat": now, "exp": now + 3600}
        return (key or self.keys[-1]).sign(present(usual | claims), **(header or {}))

    def owner(self, name="ann"):
        return f"jwt:{self.url}#{name}"

    def block(self, lab, lines="allow any;", jwks=None):
        """An a2a_jwt that has the keys in a file."""
        path = lab.file(f"jwks-{next(_numbers)}.json", json.dumps(jwks or self.jwks()))
        return f"a2a_jwt {{ issuer {self.url}; audience {AUDIENCE}; jwks file:{path}; {lines} }}\n"
