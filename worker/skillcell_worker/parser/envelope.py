"""Unwraps a Sigstore bundle, so that the host can check a signature without parsing the file."""

from binascii import a2b_base64
from hashlib import sha256
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from skillcell_protocol import limits
from skillcell_protocol.messages.signatures import MEDIA_TYPE, PAYLOAD_TYPE, Envelope, Fault, compare
from skillcell_protocol.rules import text

_MEDIA_TYPES = {MEDIA_TYPE} | {f"application/vnd.dev.sigstore.bundle+json;version=0.{n}" for n in (1, 2, 3)}
_FEW = Meta(min_length=1, max_length=limits.CERTIFICATES)
_Base64 = Annotated[str, Meta(min_length=4, max_length=limits.CERTIFICATE_BYTES)]


class _Part(Struct, rename="camel"):
    pass


class _Certificate(_Part):
    raw_bytes: _Base64


class _Chain(_Part):
    certificates: Annotated[list[_Certificate], _FEW]


class _PublicKey(_Part):
    hint: Annotated[str, Meta(max_length=256)] | None = None
    raw_bytes: _Base64 | None = None


class _Material(_Part):
    public_key: _PublicKey | None = None
    x509_certificate_chain: _Chain | None = None
    certificate: _Certificate | None = None
    tlog_entries: list[msgspec.Raw] | None = None


class _Signature(_Part):
    sig: _Base64


class _Dsse(_Part):
    payload: str
    payload_type: str
    signatures: Annotated[list[_Signature], _FEW]


class _Bundle(_Part):
    media_type: str
    verification_material: _Material
    dsse_envelope: _Dsse


_BUNDLE = msgspec.json.Decoder(_Bundle)


def unwrap(signature: bytes, hashes: dict[str, str]) -> Envelope:
    """Never raises for a bad bundle."""
    try:
        bundle = _BUNDLE.decode(text.decode(signature))
        dsse = bundle.dsse_envelope
        if bundle.media_type not in _MEDIA_TYPES or dsse.payload_type != PAYLOAD_TYPE:
            return Envelope(fault=Fault("version"))
        payload = _bytes(dsse.payload)
        signatures = tuple(_bytes(each.sig) for each in dsse.signatures)
        hint, certificates = _signer(bundle.verification_material)
    except (ValueError, RecursionError):
        return Envelope(fault=Fault("bundle"))
    return Envelope(payload, signatures, hint, certificates, compare(payload, hashes))


def _signer(material: _Material) -> tuple[str | None, tuple[bytes, ...]]:
    match material.public_key, material.x509_certificate_chain, material.certificate:
        case _PublicKey(hint=str(hint)), None, None if hint:
            return hint.lower(), ()
        case _PublicKey(raw_bytes=str(pem)), None, None:  # As model-signing wrote it before 1.1.
            return sha256(_bytes(pem)).hexdigest(), ()
        case None, _Chain(certificates=chain), None:
            return None, tuple(_bytes(each.raw_bytes) for each in chain)
        case None, None, _Certificate() if material.tlog_entries:
            return None, ()  # Keyless: well formed, but no key in a policy stands for its signer.
    raise ValueError


def _bytes(encoded: str) -> bytes:
    # DSSE allows either alphabet, and protobuf's JSON allows the padding to be left off.
    standard = encoded.replace("-", "+").replace("_", "/")
    return a2b_base64(standard + "=" * (-len(standard) % 4), strict_mode=True)
