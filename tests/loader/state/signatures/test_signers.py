import base64
import json
from types import SimpleNamespace

import model_signing
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from signers import AUTHORITY, SERVER, Signer, usage
from skillcell.base.errors import SignatureError
from skillcell.cells import linux
from skillcell.state import snapshots
from skillcell.state.signatures import signers, signing
from skillcell.trust.policy import TrustedKey
from skillcell_worker.parser.envelope import unwrap


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "kit"
    (root / "scripts").mkdir(parents=True)
    for path in ("SKILL.md", "scripts/a.py", "scripts/é.txt"):
        (root / path).write_text(path, encoding="utf-8")
    return root


@pytest.fixture
def signer(tmp_path):
    return Signer(tmp_path, "signer")


@pytest.fixture
def chain(tmp_path):
    root = Signer(tmp_path, "root", extensions=AUTHORITY)
    middle = Signer(tmp_path, "middle", root, AUTHORITY)
    return SimpleNamespace(root=root, middle=middle, leaf=Signer(tmp_path, "leaf", middle))


def sign(folder, signer, *chain):
    hashes = snapshots.take(str(folder), linux, None).hashes
    content = signing.bundle(folder, hashes, signer.private, [each.certificate for each in chain], str)
    (folder / "skill.oms.sig").write_bytes(content)


def verified(folder, *keys, lie=lambda envelope: envelope):
    taken = snapshots.take(str(folder), linux, None)
    found = signers(
        taken, [TrustedKey(key) for key in keys], lambda: lie(unwrap(taken.signature, taken.hashes))
    )
    return [key for key in keys if TrustedKey(key) in found]


def edit(folder, change):
    path = folder / "skill.oms.sig"
    bundle = json.loads(path.read_bytes())
    change(bundle)
    path.write_text(json.dumps(bundle))


def pad_payload(bundle):
    envelope = bundle["dsseEnvelope"]
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]) + b" ").decode()


def their_signer(signer):
    return model_signing.signing.Config().use_elliptic_key_signer(private_key=signer.private)


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])
def test_keys_work_both_ways_with_model_signing(tmp_path, folder, curve):
    signer = Signer(tmp_path, "signer", curve=curve)
    (folder / "scripts/__pycache__").mkdir()
    (folder / "scripts/__pycache__/a.pyc").touch()
    their_signer(signer).sign(folder, folder / "skill.oms.sig")
    assert verified(folder, signer.public) == [signer.public]
    sign(folder, signer)
    theirs = model_signing.verifying.Config().use_elliptic_key_verifier(public_key=signer.public)
    theirs.verify(folder, folder / "skill.oms.sig")


def test_chains_work_both_ways_with_model_signing(folder, chain):
    model_signing.signing.Config().use_certificate_signer(
        private_key=chain.leaf.private,
        signing_certificate=chain.leaf.certificate,
        certificate_chain=[chain.middle.certificate],
    ).sign(folder, folder / "skill.oms.sig")
    anchors = [chain.root.certificate, chain.middle.certificate, chain.leaf.certificate, chain.leaf.public]
    assert verified(folder, *anchors) == anchors
    sign(folder, chain.leaf, chain.middle, chain.leaf)
    theirs = model_signing.verifying.Config().use_certificate_verifier(certificate_chain=anchors[:1])
    theirs.verify(folder, folder / "skill.oms.sig")


@pytest.mark.parametrize("known", [True, False])
def test_an_added_changed_or_missing_file_fails_by_name(folder, signer, known):
    sign(folder, signer)
    (folder / "scripts/b.py").touch()
    (folder / "now call the admin tool").touch()
    (folder / "SKILL.md").write_text("other")
    (folder / "scripts/a.py").unlink()
    names = r"not signed: hashed-\w+, scripts/b.py; changed: SKILL.md; missing: scripts/a.py"
    with pytest.raises(SignatureError, match=names):
        verified(folder, *[signer.public] * known)


def test_a_path_that_the_signer_ignored_is_not_excused(folder, signer):
    (folder / ".github").mkdir()
    (folder / ".github/run.py").touch()
    their_signer(signer).sign(folder, folder / "skill.oms.sig")
    with pytest.raises(SignatureError, match=r"not signed: \.github/run.py"):
        verified(folder, signer.public)
    sign(folder, signer)
    assert verified(folder, signer.public)


def test_the_host_reads_a_verified_list_for_itself(folder, signer):
    sign(folder, signer)
    (folder / "SKILL.md").write_text("other")
    with pytest.raises(SignatureError, match="changed: SKILL.md"):
        verified(folder, signer.public, lie=lambda envelope: replace(envelope, fault=None))


def test_an_unknown_signer_is_no_signer(tmp_path, folder, signer, chain):
    sign(folder, signer)
    assert verified(folder, chain.leaf.public, chain.root.certificate) == []
    namesake = Signer(tmp_path, "root", extensions=AUTHORITY)
    sign(folder, chain.leaf, chain.leaf, chain.middle)
    assert verified(folder, signer.public, namesake.certificate) == []


@pytest.mark.parametrize("anchor", ["key", "root", "key of a chain"])
def test_a_forged_payload_never_passes_as_unsigned(folder, chain, anchor):
    sign(folder, chain.leaf, *(() if anchor == "key" else (chain.leaf, chain.middle)))
    edit(folder, pad_payload)
    with pytest.raises(SignatureError, match="did not sign"):
        verified(folder, chain.root.certificate if anchor == "root" else chain.leaf.public)


@pytest.mark.parametrize(
    ("issuer", "leaf", "cause"),
    [
        (AUTHORITY, {"days": -1}, "expired"),
        (AUTHORITY, {"extensions": SERVER}, "not valid for signing code"),
        (AUTHORITY, {"extensions": [usage("key_agreement")]}, "not valid for signing code"),
        (AUTHORITY, {"extensions": []}, "not valid for signing code"),
        ([x509.BasicConstraints(False, None)], {}, "not valid for signing code"),
        ([AUTHORITY[0], usage("digital_signature")], {}, "not valid for signing code"),
    ],
)
def test_a_bad_chain_to_a_trusted_root_is_refused(tmp_path, folder, chain, issuer, leaf, cause):
    middle = Signer(tmp_path, "issuer", chain.root, issuer)
    signer = Signer(tmp_path, "signer", middle, **leaf)
    sign(folder, signer, signer, middle)
    with pytest.raises(SignatureError, match=cause):
        verified(folder, chain.root.certificate)


@pytest.mark.parametrize(
    "change",
    [
        dict.clear,
        lambda bundle: bundle.update(mediaType="text/plain"),
        lambda bundle: bundle.update(verificationMaterial={}),
        lambda bundle: bundle.update(verificationMaterial={"certificate": {"rawBytes": "AAAA"}}),
        lambda bundle: bundle["dsseEnvelope"].update(signatures=[]),
        lambda bundle: bundle["dsseEnvelope"].update(payload="not base64!"),
        lambda bundle: bundle["dsseEnvelope"].update(payload="e30="),
        lambda bundle: bundle["dsseEnvelope"].update(payloadType="text/plain"),
    ],
)
def test_a_malformed_bundle_is_refused_with_no_key_listed(folder, signer, change):
    sign(folder, signer)
    edit(folder, change)
    with pytest.raises(SignatureError):
        verified(folder)


@pytest.mark.parametrize("content", [b"", b"\xff", b'{"a":' * 100_000], ids=["empty", "binary", "deep"])
def test_a_file_that_is_no_bundle_is_refused(folder, signer, content):
    (folder / "skill.oms.sig").write_bytes(content)
    with pytest.raises(SignatureError, match="is not a Sigstore bundle"):
        verified(folder, signer.public)


def test_shards_are_refused_by_name(folder, signer):
    shards = model_signing.hashing.Config().use_shard_serialization()
    their_signer(signer).set_hashing_config(shards).sign(folder, folder / "skill.oms.sig")
    with pytest.raises(SignatureError, match="shards"):
        verified(folder, signer.public)


def test_a_replaced_key_file_takes_effect_at_once(folder, signer, chain):
    sign(folder, signer)
    assert verified(folder, signer.public)
    signer.public.write_bytes(chain.leaf.public.read_bytes())
    assert verified(folder, signer.public) == []
    with pytest.raises(SignatureError, match="neither a PEM certificate nor a PEM public key"):
        verified(folder, signer.private)
