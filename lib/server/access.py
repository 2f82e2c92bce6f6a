"""Decides who may call: which keys, which names of this server, and which web pages."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from http import HTTPStatus

from ..errors import UsageError
from ..files import read_small
from .refusal import Refusal
from .settings import ServerSettings

_MAX_KEY_FILE_BYTES = 1 << 20
_KEY = re.compile(rb"[!-~]+")  # Only these characters survive in a header, whatever the client.
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/*]+")


class Access:
    """The rules for a server that listens either on loopback or on an address that other machines can reach."""

    def __init__(self, settings: ServerSettings, is_loopback: bool) -> None:
        if not (is_loopback or settings.api_key_file):
            raise UsageError(f"other machines could reach --host {settings.host!r}; give --api-key-file as well")
        self._is_loopback = is_loopback
        self._key_digests = list(map(_digest, _read_keys(settings.api_key_file))) if settings.api_key_file else []
        self._names = {"localhost", settings.host.lower(), *map(_allowed_name, settings.allow_host)}
        self.origins = list(map(_allowed_origin, settings.allow_origin))

    @property
    def needs_key(self) -> bool:
        """Whether clients must send a key. If not, they may send any, as some insist on."""
        return bool(self._key_digests)

    def check_key(self, key: str) -> None:
        """Refuses a wrong key. The time that this takes tells nothing about the right ones."""
        if self.needs_key:
            digest = _digest(key)
            matches = [hmac.compare_digest(digest, known) for known in self._key_digests]
            if not any(matches):
                raise Refusal(HTTPStatus.FORBIDDEN, "the API key is wrong" if key else "this server needs an API key")

    def check_caller(self, headers: Mapping[str, str], path: str) -> None:
        """Refuses what a foreign web page makes its visitor's browser send."""
        host = headers.get("host", "localhost").lower()
        if not self._is_own(_name_in(host)):
            raise Refusal(HTTPStatus.FORBIDDEN, "this server does not go by the name in Host; see --allow-host")
        if origin := headers.get("origin"):
            is_foreign = origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins)
        else:  # Browsers name no origin for an image or a link. Another site may link to the page, but to nothing else.
            is_foreign = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign:
            raise Refusal(HTTPStatus.FORBIDDEN, "pages of other sites may not call this server; see --allow-origin")

    def _is_own(self, name: str) -> bool:
        """A site can point its own name at this machine (DNS rebinding), but it cannot do that with an address."""
        if name in self._names:
            return True
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return False
        return address.is_loopback or not self._is_loopback


def _read_keys(path: str) -> list[str]:
    keys = []
    for number, line in enumerate(read_small(path, _MAX_KEY_FILE_BYTES).splitlines(), 1):
        if _KEY.fullmatch(line.strip()):
            keys.append(line.strip().decode())
        elif line.strip():
            raise UsageError(f"{path}, line {number}, is no key; write one on each line, in ASCII and without spaces")
    if not keys:
        raise UsageError(f"{path} holds no key; write one on each line")
    return keys


def _digest(key: str) -> bytes:
    """Digests are compared in place of keys, since they are all of one length."""
    return hashlib.sha256(key.encode()).digest()


def _name_in(host: str) -> str:
    """Returns a Host header's name or address without the port, or a space, which is no name, if it is malformed."""
    match = _HOST.fullmatch(host)
    return match["ipv6"] or match["name"] if match else " "


def _allowed_name(value: str) -> str:
    if not _HOST.fullmatch(value.lower()):
        raise UsageError(f"--allow-host takes a name such as mt.example.org, not {value!r}")
    return _name_in(value.lower())


def _allowed_origin(value: str) -> str:
    origin = value.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise UsageError(f"--allow-origin takes a scheme and a name, such as https://example.org, not {value!r}")
    return origin
