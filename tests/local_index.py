"""A Python index and an npm registry on loopback, holding packages that the test builds."""

import base64
import hashlib
import io
import json
import os
import tarfile

import pytest

from loopback import Site, serving
from support import zipped


def tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content.encode())
            archive.addfile(member, io.BytesIO(content.encode()))
    return buffer.getvalue()


class Index(Site):
    def wheel(self, name, version="1.0", files=None, metadata=(), tag="py3-none-any", commands=""):
        info = f"{name}-{version}.dist-info"
        files = dict(files or {f"{name}.py": f"VERSION = {version!r}\n"})
        head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
        files[f"{info}/METADATA"] = "\n".join(head) + "\n"
        files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{commands}\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        return self.publish(name, f"{name}-{version}-{tag}.whl", zipped(files))

    def publish(self, name, filename, content):
        digest = hashlib.sha256(content).hexdigest()
        self.pages[f"/files/{filename}"] = content
        _, _, links = self.pages.get(f"/simple/{name}/", (0, 0, b""))
        others = [line for line in links.decode().splitlines() if filename not in line]
        page = "\n".join([*others, f'<a href="/files/{filename}#sha256={digest}">{filename}</a>'])
        self.pages[f"/simple/{name}/"] = (200, {"Content-Type": "text/html"}, page.encode())
        return f"sha256:{digest}"

    def node(self, name, version="1.0.0", code=None, **manifest):
        manifest |= {"name": name, "version": version}
        code = code or f"module.exports = '{name} {version}'"
        content = tarball({"package/package.json": json.dumps(manifest), "package/index.js": code})
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.pages[path] = content
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
        record = f"/npm/{name.replace('/', '%2f')}"
        versions = json.loads(self.pages.get(record, b"{}")).get("versions", {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        document = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[record] = json.dumps(document).encode()
        return self.url + path


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().startswith(("uv_", "npm_config_")):
            monkeypatch.delenv(name)
    with serving(Index()) as site:
        settings = {
            "XDG_CONFIG_HOME": tmp_path / "config",
            "UV_DEFAULT_INDEX": f"{site.url}/simple",
            "UV_NO_CACHE": "1",
            "npm_config_registry": f"{site.url}/npm/",
            "npm_config_userconfig": tmp_path / "npmrc",
            "npm_config_cache": tmp_path / "npm-cache",
            "npm_config_fetch_retries": "0",
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        yield site
