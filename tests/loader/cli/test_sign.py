import json
import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from signers import AUTHORITY, PEM, Signer
from skillcell import Loader, Policy, SignatureError, UntrustedManifestError
from skillcell.trust.policy import TrustedKey

pytestmark = pytest.mark.slow


@pytest.fixture
def kit(package):
    return package({"SKILL.md": "---\nname: kit\ndescription: Counts.\n---\nCount.\n", "a.txt": "a"})


@pytest.fixture
def signer(tmp_path):
    return Signer(tmp_path, "signer")


def test_a_signed_folder_verifies_packed_or_not(cli, tmp_path, kit, signer):
    assert "is not signed" in cli("verify", kit, "--key", signer.public).stderr
    assert cli("sign", kit / "SKILL.md", "--key", signer.private).returncode == 0
    archive = shutil.make_archive(tmp_path / "kit", "zip", kit)
    done = cli("verify", kit, archive, "--key", signer.public, "--json")
    assert done.returncode == 0
    assert [each["signers"] for each in json.loads(done.stdout)] == [[str(signer.public)]] * 2
    other = cli("verify", kit, "--key", Signer(tmp_path, "other").public)
    assert (other.returncode, "none of these keys" in other.stderr) == (1, True)
    assert cli("verify", kit).returncode == 2


def test_a_chain_in_the_policy_admits_a_package_until_it_changes(cli, tmp_path, kit):
    root = Signer(tmp_path, "root", extensions=AUTHORITY)
    leaf = Signer(tmp_path, "leaf", root)
    assert cli("sign", kit, "--key", leaf.private, "--certificate", leaf.certificate).returncode == 0
    with Loader(prestart=()) as unknowing, pytest.raises(UntrustedManifestError):
        unknowing.load(kit)
    with Loader(Policy(keys=[TrustedKey(root.certificate, ["kit"])]), prestart=()) as loader:
        assert "Count." in loader.load(kit).instructions
        (kit / "a.txt").write_text("b")
        with pytest.raises(SignatureError, match="changed: a.txt"):
            loader.load(kit)


def test_an_encrypted_key_takes_its_password_from_the_environment(cli, kit, signer, monkeypatch):
    locked = serialization.BestAvailableEncryption(b"sesame")
    signer.private.write_bytes(signer.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked))
    assert "SKILLCELL_KEY_PASSWORD" in cli("sign", kit, "--key", signer.private).stderr
    monkeypatch.setenv("SKILLCELL_KEY_PASSWORD", "sesame")
    assert cli("sign", kit, "--key", signer.private).returncode == 0


def test_a_wrong_call_to_sign_says_why_and_writes_nothing(cli, tmp_path, kit, signer):
    calls = {
        "not a PEM private key": (kit, "--key", signer.public),
        "must be on P-256": (kit, "--key", Signer(tmp_path, "odd", curve=ec.SECP256K1).private),
        "for the signing key": (kit, "--key", signer.private, "--certificate", tmp_path / "odd.crt"),
        "not a folder": (kit / "a.txt", "--key", signer.private),
    }
    for cause, words in calls.items():
        assert cause in cli("sign", *words).stderr
    assert "would be published" in cli("sign", kit, "--key", shutil.copy(signer.private, kit)).stderr
    assert not (kit / "skill.oms.sig").exists()
