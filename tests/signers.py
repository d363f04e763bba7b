"""Keys and certificates for tests."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def usage(*allowed):
    names = "digital_signature content_commitment key_encipherment data_encipherment key_agreement"
    names += " key_cert_sign crl_sign encipher_only decipher_only"
    return x509.KeyUsage(**{name: name in allowed for name in names.split()})


AUTHORITY = (x509.BasicConstraints(True, None), usage("key_cert_sign"))
SIGNING = (usage("digital_signature"),)
SERVER = (
    *SIGNING,
    x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]),
    x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
)


class Signer:
    """A key pair in `.private` and `.public`, with a `.certificate` from `issuer` or from itself."""

    def __init__(self, folder, name, issuer=None, extensions=SIGNING, curve=ec.SECP256R1, days=1):
        self.key = ec.generate_private_key(curve())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.private, self.public, self.certificate = (
            folder / f"{name}.{end}" for end in ("key", "pub", "crt")
        )
        public, issuer, now = self.key.public_key(), issuer or self, datetime.now(UTC)
        plain = serialization.NoEncryption()
        self.private.write_bytes(self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, plain))
        self.public.write_bytes(public.public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo))
        valid = (now - timedelta(days=9), now + timedelta(days=days))
        builder = x509.CertificateBuilder(issuer.name, self.name, public, x509.random_serial_number(), *valid)
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        self.certificate.write_bytes(builder.sign(issuer.key, hashes.SHA256()).public_bytes(PEM))
