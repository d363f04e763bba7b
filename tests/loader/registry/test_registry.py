import hashlib
import json
import ssl
import time
from pathlib import Path

import pytest

from local_index import tarball
from loopback import Site, serving
from signers import AUTHORITY, SERVER, Signer
from skillcell import Loader, Policy, SignatureError, UntrustedManifestError, registry
from skillcell.registry import FetchError
from skillcell.state.signatures import signing
from skillcell.trust.policy import TrustedKey
from skillcell_protocol import limits
from support import zipped

pytestmark = pytest.mark.slow

BASE = "/.well-known/agent-skills"
SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"


def skill(name="kit", body="Count."):
    return f"---\nname: {name}\ndescription: Counts.\n---\n{body}\n"


def sha(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def site(tmp_path, monkeypatch):
    root = Signer(tmp_path, "authority", extensions=AUTHORITY)
    server = Signer(tmp_path, "server", root, SERVER)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server.certificate, server.private)
    monkeypatch.setenv("SSL_CERT_FILE", str(root.certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(Site(), tls) as served:
        yield served


def publish(site, **packages):
    """Text is a SKILL.md, and bytes are an archive. Returns the index's entries."""
    entries = []
    for name, content in packages.items():
        kind, url = (
            ("archive", f"{name}.tar.gz") if type(content) is bytes else ("skill-md", f"{name}/SKILL.md")
        )
        content = site.pages[f"{BASE}/{url}"] = content if kind == "archive" else content.encode()
        digest = f"sha256:{sha(content)}"
        entries.append({"name": name, "type": kind, "url": url, "digest": digest, "description": "PROSE"})
    return relist(site, entries)


def relist(site, entries):
    site.pages[f"{BASE}/index.json"] = json.dumps({"$schema": SCHEMA, "skills": entries}).encode()
    return entries


def refused(loader, home, url, cause, error=FetchError, **options):
    def saved():
        return {path: path.is_file() and path.read_bytes() for path in home.glob("packages*/**/*")}

    before = saved()
    with pytest.raises(error, match=cause) as caught:
        registry.add(loader, url, **options)
    assert saved() == before
    assert "PROSE" not in str(caught.value)


def test_a_fetched_package_is_quarantined_until_approved(cli, loader, site):
    publish(site, kit=tarball({"SKILL.md": skill(), "notes/a.md": "A"}), other=skill("other"))
    done = cli("add", site.url, "--skill", "kit", "--json")
    assert (done.returncode, "fetching" in done.stderr) == (0, True)
    [report] = json.loads(done.stdout)
    with pytest.raises(UntrustedManifestError):
        loader.load(report["source"])
    loader.approve(report["source"], digest=report["digest"])
    assert "A" in loader.load(report["source"]).read("notes/a.md")
    assert "skillcell review" in cli("add", f"{site.url}#other").stdout


@pytest.mark.parametrize(
    "path", ["", BASE, f"{BASE}/index.json#kit", f"{BASE}/kit/SKILL.md", "/main.zip", "/latest", "/a b.zip"]
)
def test_every_kind_of_address_gives_the_same_package(loader, site, package, path):
    publish(site, kit=skill())
    site.pages["/main.zip"] = site.pages["/a%20b.zip"] = zipped({"kit-main/SKILL.md": skill()})
    site.pages["/latest"] = (302, {"Location": "main.zip"}, b"")
    [added] = registry.add(loader, site.url + path)
    assert Path(added.report.source).name == "kit"
    assert added.report.digest == loader.inspect(package({"SKILL.md": skill()})).digest


def test_a_registry_of_several_lists_their_names(loader, home, site):
    entries = publish(site, one=skill("one"), two=skill("two"))
    refused(loader, home, site.url, "--skill from: one, two")
    assert len(registry.add(loader, site.url, everything=True)) == 2
    odd = [entries[0] | {"name": "../PROSE"}, entries[0] | {"name": "new", "type": "oci"}, 5]
    relist(site, [*entries, *odd, entries[1] | {"url": "elsewhere"}])
    refused(loader, home, f"{site.url}#two", "no usable entry two. Choose with --skill from: one. .*: 5")


def test_one_bad_digest_keeps_every_entry_out(loader, home, site):
    publish(site, one=skill("one"), two=skill("two"))
    site.pages[f"{BASE}/two/SKILL.md"] += b"more"
    refused(loader, home, site.url, "the index states", everything=True)


def test_the_operators_digest_is_of_the_download_or_of_the_package(loader, home, site):
    content = site.pages["/kit.zip"] = zipped({"SKILL.md": skill()})
    refused(loader, home, f"{site.url}/kit.zip", "Neither is the one given", digest="0" * 64)
    [added] = registry.add(loader, f"{site.url}/kit.zip", digest=sha(content))
    assert registry.add(loader, f"{site.url}/kit.zip", digest=added.report.digest) == [added]


def test_an_update_must_be_asked_for_and_approved_again(loader, home, site):
    publish(site, kit=tarball({"SKILL.md": skill(), "old.md": ""}))
    [(report, *_)] = registry.add(loader, site.url)
    loader.approve(report.source, digest=report.digest)
    publish(site, kit=skill(body="Changed."))
    refused(loader, home, site.url, "--update")
    registry.add(loader, site.url, update=True)
    assert [path.name for path in Path(report.source).parent.rglob("*")] == ["kit", "SKILL.md"]
    with pytest.raises(UntrustedManifestError):
        loader.load(report.source)


def test_an_update_never_replaces_a_folder_that_only_shares_the_name(loader, home, site, package):
    notes = package({"mine.txt": "mine"}, "kit")
    publish(site, kit=skill())
    refused(loader, home, site.url, "not an earlier copy", into=notes.parent, update=True)
    assert (notes / "mine.txt").exists()


@pytest.mark.parametrize("where", ["inside", "kit/skill.oms.sig", "kit.tar.gz.oms.sig"])
def test_the_signature_comes_along_and_must_hold(tmp_path, home, site, where):
    signer = Signer(tmp_path, "signer")
    bundle = signing.bundle(tmp_path, {"SKILL.md": sha(skill().encode())}, signer.private, [], str).decode()

    def offer(text, signed=True):
        inside = {"skill.oms.sig": bundle} if signed and where == "inside" else {}
        publish(site, kit=text if where.startswith("kit/") else tarball({"SKILL.md": text} | inside))
        site.pages[f"{BASE}/{where}"] = (
            bundle.encode() if signed else (200, {"Content-Type": "text/html"}, b"<p>")
        )

    with Loader(Policy(keys=[TrustedKey(signer.public)]), prestart=()) as loader:
        offer(skill(body="Changed."))
        refused(loader, home, site.url, "changed: SKILL.md", SignatureError)
        offer(skill())
        assert registry.add(loader, site.url)[0].signers == (str(signer.public),)
        offer(skill(), signed=False)
        refused(loader, home, site.url, "its update is not", SignatureError, update=True)


def unannounced(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * (limits.MANIFEST_BYTES + 1))


def dripping(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nSlow: ")
    for _ in range(20):
        handler.wfile.write(b"x")
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ((404, {}, b"PROSE"), "answered 404"),
        ((500, {}, b"PROSE"), "answered 500"),
        ((302, {"Location": f"{BASE}/index.json"}, b""), "redirected more than"),
        ((200, {"Content-Length": 10**12}, b""), "larger than the limit"),
        ((200, {"Content-Length": 100}, b"{}"), "cut short"),
        (unannounced, "larger than the limit"),
        (lambda handler: handler.wfile.write(b"PROSE\r\n"), "malformed"),
        (b"PROSE", "not a JSON object"),
        (b"[" * 100_000, "not a JSON object"),
        (b'{"$schema": "PROSE", "skills": []}', "other than discovery 0.2.0"),
        (b'{"skills": [{"name": "kit", "files": ["SKILL.md"]}]}', "no digests"),
        (b'{"skills": []}', "offers nothing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_names_its_cause(loader, home, site, page, cause):
    site.pages[f"{BASE}/index.json"] = page
    refused(loader, home, site.url, cause)


def test_the_deadline_covers_a_server_that_drips(loader, home, site):
    site.pages["/kit.zip"] = dripping
    refused(loader, home, f"{site.url}/kit.zip", "within 0.3 s", timeout=0.3)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (tarball({"SKILL.md": skill(), "../out": ""}), "kit.tgz: "),
        (b"PROSE", "kit.tgz: "),
        (tarball({"a.txt": ""}), "holds no package"),
        ((200, {"Content-Type": "text/html"}, b"<p>"), "a web page"),
    ],
    ids=["traversal", "no archive", "no package", "page"],
)
def test_a_bad_download_is_not_kept(loader, home, site, page, cause):
    site.pages["/kit.tgz"] = page
    refused(loader, home, f"{site.url}/kit.tgz", cause)


def test_nothing_but_verified_https_is_fetched(loader, home, site, tmp_path, monkeypatch):
    [entry] = publish(site, kit=skill())
    (tmp_path / "SKILL.md").write_text(skill())
    with serving(Site()) as plain:
        for address in (f"{plain.url}/SKILL.md", (tmp_path / "SKILL.md").as_uri()):
            site.pages["/kit.zip"] = (302, {"Location": address}, b"")
            relist(site, [entry | {"url": address}])
            for url in (address, f"{site.url}/kit.zip", site.url):
                refused(loader, home, url, "only https")
    assert plain.requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(Signer(tmp_path, "stranger", extensions=AUTHORITY).certificate))
    refused(loader, home, site.url, "certificate is not trusted")
