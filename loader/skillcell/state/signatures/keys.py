"""The operator's key files, and the ECDSA that the signing specification uses."""

import os
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from skillcell.base.errors import SignatureError

CURVES = "P-256, P-384 or P-521"
_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}


class PublicKey(NamedTuple):
    key: ec.EllipticCurvePublicKey
    hint: str
    der: bytes


class Roots(NamedTuple):
    certificates: list[x509.Certificate]


def public_key(key: object) -> PublicKey | None:
    """None for a kind of key that the specification does not allow."""
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
        return None
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    pem = key.public_bytes(serialization.Encoding.PEM, form)
    return PublicKey(key, sha256(pem).hexdigest(), key.public_bytes(serialization.Encoding.DER, form))


def algorithm(public: PublicKey) -> ec.ECDSA:
    return ec.ECDSA(_HASHES[public.key.curve.name])


def read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SignatureError(
            f"{os.fspath(path)}: cannot read this key file: {error.strerror}. Check its path."
        ) from None


def anchor(path: str | os.PathLike[str]) -> PublicKey | Roots:
    """What a trusted key's file holds now. It is read each time, so replacing it takes effect at once."""
    found = _parsed(read(path))
    if found is None:
        raise SignatureError(
            f"{os.fspath(path)}: this is neither a PEM certificate nor a PEM public key on {CURVES}. "
            "`openssl pkey -in PRIVATE.pem -pubout` prints a private key's public half."
        )
    return found


@lru_cache(maxsize=256)
def _parsed(pem: bytes) -> PublicKey | Roots | None:
    try:
        if b"-----BEGIN CERTIFICATE-----" in pem:
            return Roots(x509.load_pem_x509_certificates(pem))
        return public_key(serialization.load_pem_public_key(pem))
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return None
