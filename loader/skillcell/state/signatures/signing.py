"""Makes a bundle for a snapshot, with a private key and, if wanted, its certificate chain."""

import os
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from skillcell.base.errors import SignatureError
from skillcell.state.signatures import keys
from skillcell_protocol import limits
from skillcell_protocol.messages import signatures as oms


def bundle(
    folder: Path, hashes: dict[str, str], key: Path, chain: Sequence[Path], password: Callable[[], str]
) -> bytes:
    """The content of the signature file. `password` is called only for an encrypted key."""
    private = _private_key(key, password)
    public = keys.public_key(private.public_key())
    if public is None or not isinstance(private, ec.EllipticCurvePrivateKey):
        raise SignatureError(
            f"{key}: a signing key must be on {keys.CURVES}. "
            "`openssl ecparam -genkey -name prime256v1 -noout` makes one."
        )
    material: dict[str, object] = {"publicKey": {"hint": public.hint}}
    if chain:
        certificates = [{"rawBytes": der} for der in _certificates(chain, public)]
        material = {"x509CertificateChain": {"certificates": certificates}}
    try:
        payload = msgspec.json.encode(_statement(folder, hashes))
    except UnicodeEncodeError:
        raise SignatureError(f"{folder}: a file's name is not UTF-8, so it cannot be signed.") from None
    signature = private.sign(oms.signed_bytes(payload), keys.algorithm(public))
    document = {
        "mediaType": oms.MEDIA_TYPE,
        "verificationMaterial": material | {"tlogEntries": []},
        "dsseEnvelope": {
            "payload": payload,
            "payloadType": oms.PAYLOAD_TYPE,
            "signatures": [{"sig": signature, "keyid": ""}],
        },
    }
    content = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    if len(content) > limits.SIGNATURE_BYTES:
        raise SignatureError(
            f"{folder}: the list of its files is too long for a signature. Shorten the paths."
        )
    return content


def _private_key(path: Path, password: Callable[[], str]) -> PrivateKeyTypes:
    pem = keys.read(path)
    try:
        return serialization.load_pem_private_key(pem, password().encode() if b"ENCRYPTED" in pem else None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SignatureError(f"{path}: this is not a PEM private key, or the password is wrong.") from None


def _certificates(paths: Sequence[Path], public: keys.PublicKey) -> list[bytes]:
    chain: list[x509.Certificate] = []
    for path in paths:
        found = keys.anchor(path)
        if not isinstance(found, keys.Roots):
            raise SignatureError(f"{path}: this is a public key. --certificate takes a PEM certificate.")
        chain += found.certificates
    chain.sort(key=lambda certificate: certificate.public_key() != public.key)
    if chain[0].public_key() != public.key:
        raise SignatureError(
            f"{paths[0]}: no certificate given is for the signing key. Add the signer's own."
        )
    if len(chain) > limits.CERTIFICATES:
        raise SignatureError(f"{paths[0]}: a chain may hold {limits.CERTIFICATES} certificates at most.")
    return [certificate.public_bytes(serialization.Encoding.DER) for certificate in chain]


def _statement(folder: Path, hashes: dict[str, str]) -> oms.Statement:
    if not hashes:
        raise SignatureError(f"{folder}: it holds no files to sign.")
    resources = tuple(oms.Resource(path, digest, "sha256") for path, digest in sorted(hashes.items()))
    root = sha256(b"".join(bytes.fromhex(each.digest) for each in resources)).hexdigest()
    folder = folder.resolve()
    has_links = any((folder / path).resolve() != folder / path for path in hashes)
    ignored = tuple(sorted(_outside_snapshot(folder)))
    return oms.Statement(
        oms.STATEMENT_TYPE,
        oms.PREDICATE_TYPE,
        (oms.Subject(folder.name, {"sha256": root}),),
        oms.Predicate(resources, oms.Serialization("files", "sha256", has_links, ignored)),
    )


def _outside_snapshot(folder: Path) -> Iterator[str]:
    """What another verifier would take for unsigned files."""
    yield oms.SIGNATURE
    for parent, folders, files in os.walk(folder):
        for name in oms.LEFT_OUT.intersection(folders + files):
            yield Path(parent, name).relative_to(folder).as_posix()
        folders[:] = set(folders) - oms.LEFT_OUT
