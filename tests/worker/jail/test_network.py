"""Network grants. Traffic goes only to the tests' own loopback servers."""

import ssl
import subprocess
import sys

import pytest

from loopback import Site, serving
from skillcell_worker.jail.endpoints import Endpoints

pytestmark = pytest.mark.slow

CLIENTS = {
    "urllib.py": "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())",
    "requests.py": "import sys, requests; print(requests.get(sys.argv[1]).text)",
    "httpx.py": "import sys, httpx; print(httpx.get(sys.argv[1]).text)",
    "unproxied.py": """
        import http.client, sys
        connection = http.client.HTTPSConnection(sys.argv[1].split("/")[2])
        connection.request("GET", "/page")
        print(connection.getresponse().read().decode())
    """,
    "curl.sh": 'curl -fsS "$1" && echo',
    "git.sh": 'git clone -q "${1%page}repo" clone && cat clone/file',
    "fetch.mjs": "console.log(await (await fetch(process.argv[2])).text())",
}
TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    setup = """
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost
        git init -q repo; cd repo; echo hello > file; git add file
        git -c user.name=a -c user.email=a@example.test commit -qm one; git update-server-info
    """
    subprocess.run(["sh", "-ec", setup], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate", folder / "key")
    site, git = Site(), folder / "repo" / ".git"
    site.pages = {
        f"/repo/{path.relative_to(git)}": path.read_bytes() for path in git.rglob("*") if path.is_file()
    }
    site.pages["/repo/info/refs?service=git-upload-pack"] = site.pages["/repo/info/refs"]
    site.pages["/page"] = b"hello"
    site.certificate = str(folder / "certificate")
    with serving(site, tls):
        site.port = site.url.rpartition(":")[2]
        yield site


def fetch(bench, site, client, *hosts):
    network = [f"{host}:{site.port}" for host in hosts]
    runtime = sys.prefix if client in ("requests.py", "httpx.py") else None
    script = f"get-{client}"
    skill = bench.load(
        {script: CLIENTS[client]}, runtime, network=network, read=[site.certificate], env=TRUST
    )
    return skill.run(
        script, [f"https://localhost:{site.port}/page"], env=dict.fromkeys(TRUST, site.certificate)
    )


@pytest.mark.parametrize("client", CLIENTS)
def test_unmodified_clients_work_over_https(ends, site, client):
    done = fetch(ends, site, client, "localhost", "127.0.0.1")
    assert (done.stdout, done.stderr) == ("hello\n", "")
    assert all(each.advisory for each in done.attempts)


@pytest.mark.parametrize("client", ["urllib.py", "unproxied.py", "curl.sh"])
def test_a_granted_name_that_leads_to_loopback_needs_that_address_too(ends, site, client):
    before = len(site.requests)
    done = fetch(ends, site, client, "localhost")
    assert done.returncode and len(site.requests) == before
    assert done.missing.network in ((f"127.0.0.1:{site.port}",), (f"[::1]:{site.port}",))


@pytest.mark.parametrize(("client", "port"), [("urllib.py", None), ("unproxied.py", "*")])
def test_the_host_that_was_refused_is_named(bench, site, client, port):
    assert fetch(bench, site, client).missing.network == (f"localhost:{port or site.port}",)


def test_plain_http_works(bench):
    with serving(Site()) as site:
        site.pages["/"] = b"hello"
        done = bench.run(CLIENTS["urllib.py"], site.url, network=[site.url.removeprefix("http://")])
    assert done.stdout == "hello\n"


@pytest.mark.parametrize(
    ("grant", "host", "port", "expected"),
    [
        ("a.test:443", "a.test", 443, True),
        ("a.test:443", "a.test", 80, False),
        ("a.test:443", "b.a.test", 443, False),
        ("*.a.test:*", "b.c.a.test", 1, True),
        ("*.a.test:*", "a.test", 1, False),
        ("*.a.test:*", "ba.test", 1, False),
        ("*.2.1:*", "192.0.2.1", 1, False),
        ("*:443", "b.test", 443, True),
        ("[2001:db8::1]:443", "2001:db8:0::1", 443, True),
    ],
)
def test_which_hosts_a_grant_names(grant, host, port, expected):
    assert Endpoints([grant]).names(host, port) is expected


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.1.1",
        "100.64.0.1",
        "224.0.0.1",
        "255.255.255.255",
        "192.0.0.100",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "ff0e::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::a00:1",
    ],
)
def test_an_address_that_is_not_public_must_itself_be_granted(address):
    granted = f"[{address}]" if ":" in address else address
    assert not Endpoints(["a.test:443", "*:*"]).admits("a.test", 443, address)
    assert not Endpoints(["a.test:443", f"{granted}:80"]).admits("a.test", 443, address)
    assert not Endpoints([f"{granted}:443"]).admits("a.test", 443, address)
    assert Endpoints(["a.test:443", f"{granted}:443"]).admits("a.test", 443, address)


@pytest.mark.parametrize("address", ["11.0.0.1", "2a00::1", "64:ff9b::b00:1"])
def test_a_public_address_needs_only_the_name(address):
    assert Endpoints(["a.test:443"]).admits("a.test", 443, address)
