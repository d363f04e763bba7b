"""Checks an envelope's signature against the operator's public keys and root certificates."""

from collections.abc import Sequence
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from skillcell.state.signatures.keys import CURVES, PublicKey, Roots, algorithm, anchor, public_key
from skillcell.trust.policy import TrustedKey
from skillcell_protocol.messages.signatures import Envelope, signed_bytes

_UNREADABLE = (
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


class BadSignature(Exception):
    """The cause, in our own words: the library's would quote a certificate."""


def verifying(keys: Sequence[TrustedKey], envelope: Envelope) -> tuple[TrustedKey, ...]:
    return tuple(key for key in keys if _verifies(anchor(key.key), envelope))


def _verifies(trusted: PublicKey | Roots, envelope: Envelope) -> bool:
    if isinstance(trusted, Roots):
        return bool(envelope.certificates) and _certified(trusted, envelope)
    if _signed_by(trusted, envelope):
        return True
    if envelope.hint == trusted.hint or any(trusted.der in signer for signer in envelope.certificates[:1]):
        raise BadSignature("names a trusted key, but that key did not sign its content")
    return False


def _signed_by(public: PublicKey, envelope: Envelope) -> bool:
    message = signed_bytes(envelope.payload)
    for signature in envelope.signatures:
        try:
            public.key.verify(signature, message, algorithm(public))
        except InvalidSignature:
            continue
        return True
    return False


def _certified(roots: Roots, envelope: Envelope) -> bool:
    try:
        chain = [x509.load_der_x509_certificate(der) for der in envelope.certificates]
        signer = public_key(chain[0].public_key())
        if signer is None:
            raise BadSignature(f"was made with a key that is not on {CURVES}")
        if not _signed_by(signer, envelope):
            raise BadSignature("has content that its own certificate did not sign")
        return _leads_to(roots, chain)
    except _UNREADABLE:
        raise BadSignature("holds a certificate that cannot be read") from None


def _leads_to(roots: Roots, chain: list[x509.Certificate]) -> bool:
    now = datetime.now(UTC)
    builder = PolicyBuilder().store(Store(roots.certificates)).time(now)
    verifier = builder.extension_policies(ca_policy=_AUTHORITY, ee_policy=_SIGNER).build_client_verifier()
    try:
        verifier.verify(chain[0], chain[1:])
    except VerificationError:
        claimed = [root for root in roots.certificates if any(_issued(each, root) for each in chain)]
        if not claimed:
            return False
        if all(each.not_valid_before_utc <= now <= each.not_valid_after_utc for each in chain + claimed):
            raise BadSignature("has a chain to a trusted root that is not valid for signing code") from None
        raise BadSignature("rests on a certificate that has expired or is not valid yet") from None
    return True


def _issued(certificate: x509.Certificate, root: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(root)
    except (ValueError, TypeError, InvalidSignature):
        return certificate == root
    return True


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _for_code(_policy: object, _certificate: object, purposes: x509.ExtendedKeyUsage | None) -> None:
    # Otherwise a web server's certificate from the same root could sign packages.
    allowed = {ExtendedKeyUsageOID.CODE_SIGNING, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
    _require(purposes is None or not allowed.isdisjoint(purposes))


def _signs(_policy: object, certificate: x509.Certificate, usage: x509.KeyUsage | None) -> None:
    states_purpose = any(isinstance(each.value, x509.ExtendedKeyUsage) for each in certificate.extensions)
    _require(states_purpose if usage is None else usage.digital_signature)


_ANY = Criticality.AGNOSTIC
_CODE = ExtensionPolicy.permit_all().may_be_present(x509.ExtendedKeyUsage, _ANY, _for_code)
_SIGNER = _CODE.may_be_present(x509.KeyUsage, _ANY, _signs)
_AUTHORITY = _CODE.require_present(
    x509.BasicConstraints, _ANY, lambda _policy, _certificate, constraints: _require(constraints.ca)
).may_be_present(
    x509.KeyUsage, _ANY, lambda _policy, _certificate, usage: _require(usage is None or usage.key_cert_sign)
)
