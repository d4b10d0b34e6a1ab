"""Who can reach the server: its address, and its token."""

import hmac
import ipaddress
import socket

from vocoder.errors import InputError, VocoderError, require
from vocoder.model.limits import check_integer

BACKLOG = 4096  # so that a crowd is refused at once, and not left to send its SYN again

# Left alone, Linux grows the buffer to minutes of audio, and wakes the writer only when a third of that has been read.
# A player could not then be told from a reader that has stalled.
_SEND_BUFFER = 1 << 16


def listen(host: str, port: int, *, beyond_loopback: bool) -> socket.socket:
    check_integer("--port", port, 0, 65_535)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        *_, address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r:.80} is no address: {error}") from None
    require(
        beyond_loopback or ipaddress.ip_address(address[0]).is_loopback,
        f"other machines could reach {host}; set VOCODER_TOKEN to a secret, or serve anyone with --allow-anonymous",
    )
    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        raise VocoderError(f"cannot listen: {error.strerror}; choose another --host or --port") from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)  # its connections inherit this
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def bears(token: str, authorization: str) -> bool:
    """Whether an Authorization header holds the token. The time taken does not tell how much of it was right."""
    scheme, _, given = authorization.partition(" ")
    secrets = (text.encode(errors="surrogateescape") for text in (token, given.strip()))
    return scheme.lower() == "bearer" and hmac.compare_digest(*secrets)
