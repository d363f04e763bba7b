"""One HTTPS GET, under a size limit and a deadline. The bytes are only counted, never looked at."""

import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.error import URLError
from urllib.parse import quote, urldefrag, urljoin, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, ProxyHandler, Request

from skillcell.base.errors import SkillcellError
from skillcell_protocol import limits

Progress = Callable[[str, int, int | None], None]
"""Told what is being fetched, the bytes so far, and the total if the server states one."""

_REDIRECTS = (301, 302, 303, 307, 308)
_ABSENT = (403, 404, 410)  # Object stores answer 403 for a key that does not exist.


class FetchError(SkillcellError):
    """A package could not be fetched. The message holds nothing that the server said."""


class Absent(FetchError):
    pass


class Download(NamedTuple):
    url: str
    """After redirects."""
    content: bytes
    is_page: bool
    """Many sites answer any unknown path with a web page."""


def get(url: str, what: str, limit: int, seconds: float, progress: Progress) -> Download:
    """`what` names the thing in errors, since `url` may be a registry's own text."""
    result: Future[Download] = Future()
    abandoned = threading.Event()

    def work() -> None:
        try:
            result.set_result(_get(url, what, limit, seconds, progress, abandoned))
        except BaseException as error:
            result.set_exception(error)

    # A socket's timeout restarts with each byte and does not cover name lookup. A thread's covers all.
    threading.Thread(target=work, name="skillcell-fetch", daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        cause = f"it did not arrive within {seconds:g} s. Try again, or raise --timeout."
    except ssl.SSLCertVerificationError:
        cause = "the server's certificate is not trusted. Set SSL_CERT_FILE for a private authority."
    except ssl.SSLError:
        cause = "the server did not set up a secure connection. Check the address and port."
    except OSError as error:
        cause = f"the connection failed ({error.strerror or 'no answer'}). Check the address and any proxy."
    except (HTTPException, ValueError):
        cause = "the address or the server's answer is malformed."
    finally:
        abandoned.set()
    raise FetchError(f"{what}: {cause}")


def _get(
    url: str, what: str, limit: int, seconds: float, progress: Progress, abandoned: threading.Event
) -> Download:
    # With no other handler, urllib follows no redirect and opens no other kind of address.
    opener = OpenerDirector()
    opener.add_handler(ProxyHandler())
    opener.add_handler(HTTPSHandler(context=ssl.create_default_context()))
    for _ in range(limits.REDIRECTS + 1):
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc:
            raise FetchError(f"{what}: only https:// addresses without a user name are fetched or followed.")
        address = quote(urldefrag(url).url, safe="%/:?=&@+,;!$'()*[]~")
        try:
            response = opener.open(Request(address, headers={"User-Agent": "skillcell"}), timeout=seconds)
        except URLError as error:
            raise error.reason if isinstance(error.reason, OSError) else error from None
        with response:
            if response.status in _REDIRECTS and "Location" in response.headers:
                url = urljoin(url, response.headers["Location"])
                continue
            if response.status != 200:
                kind = Absent if response.status in _ABSENT else FetchError
                raise kind(f"{what}: the server answered {response.status}. Check the address.")
            is_page = response.headers.get_content_type() == "text/html"
            return Download(url, _body(response, what, limit, progress, abandoned), is_page)
    raise FetchError(f"{what}: the server redirected more than {limits.REDIRECTS} times.")


def _body(
    response: HTTPResponse, what: str, limit: int, progress: Progress, abandoned: threading.Event
) -> bytes:
    total = response.length
    content = bytearray()
    while max(len(content), total or 0) <= limit:
        chunk = response.read1(64 * limits.KIB)
        if abandoned.is_set():
            raise TimeoutError
        if not chunk:
            if total is not None and len(content) < total:
                raise FetchError(f"{what}: the download was cut short. Try again.")
            return bytes(content)
        content += chunk
        progress(what, len(content), total)
    raise FetchError(f"{what}: it is larger than the limit of {limit // limits.MIB} MiB.")
