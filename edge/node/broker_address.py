"""Where the broker is and how to log in, checked before the node starts."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from edge.node.config import MqttSettings
from edge.schema import require
from firmware_bridge.errors import UserError

PASSWORD_VARIABLE = "AEZONE_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: "ssl.SSLContext | None"  # in quotes, so that it does not load ssl
    username: str | None
    password: bytes | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def broker_address(settings: MqttSettings) -> BrokerAddress:
    # No message repeats the URL, since it may hold a password.
    form = "the broker's URL must look like mqtt://HOST:1883, or mqtts://USER@HOST:8883 for TLS"
    try:
        url = urlsplit((settings.url or "").strip())
        port = url.port
    except ValueError:
        raise UserError(form) from None
    require(url.scheme in _PORTS and url.hostname and url.path in ("", "/") and not url.query, form)
    require(
        url.password is None,
        f"a password in the broker's URL is open to every user; put it in {PASSWORD_VARIABLE}, "
        "or in a file named by --mqtt-password-file",
    )
    require(
        url.scheme == "mqtts" or not (settings.ca_file or settings.cert_file or settings.key_file),
        "a certificate is given, but mqtt:// does not use TLS; write mqtts://",
    )
    username = unquote(url.username) if url.username else settings.username
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, ""))
    if settings.password_file:
        password = Path(settings.password_file).read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
        require(password, f"{settings.password_file}: the password file is empty")
    require(username or not password, "the broker has a password but no user; write mqtts://USER@HOST")
    tls = _tls(settings) if url.scheme == "mqtts" else None
    return BrokerAddress(url.hostname or "", port or _PORTS[url.scheme], tls, username, password or None)


def _tls(settings: MqttSettings) -> "ssl.SSLContext":
    require(settings.cert_file or not settings.key_file, "mqtt.key_file needs mqtt.cert_file beside it")
    file = settings.ca_file
    try:
        context = ssl.create_default_context(cafile=file)
        if file := settings.cert_file:
            context.load_cert_chain(file, settings.key_file, password="")
    except OSError as error:
        raise UserError(f"{file}: cannot be read as a PEM certificate ({error})") from None
    return context
