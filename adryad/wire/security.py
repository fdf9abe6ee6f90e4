"""Mutual TLS from the cluster's one token: every end derives the same key, and trusts that key alone."""

import datetime
import hashlib
import os
import secrets
import ssl
import tempfile
from contextlib import suppress
from functools import cache

from adryad import platform
from adryad.errors import ClusterError

HANDSHAKE_SECONDS = 10
TOKEN_VARIABLE = "ADRYAD_TOKEN"


def token_path() -> str:
    return os.path.join(
        os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "adryad", "token"
    )


def find_token() -> str | None:
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    try:
        with open(path := token_path(), encoding="utf-8-sig") as file:
            shared, token = os.fstat(file.fileno()).st_mode & 0o077, file.read().strip()
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"cannot read the token in {path} ({type(error).__name__}); copy it again from the manager's"
        ) from None
    if shared:
        raise ClusterError(
            f"other users can open {path}, and with it run code as you; run `chmod 600 {path}`"
        )
    if not token:
        raise ClusterError(
            f"{path} is empty; copy it again from the manager's, or delete it there to get a new one"
        )
    return token


def missing_token() -> str:
    return (
        f"there is no token: copy {token_path()} from the manager's machine, or set {TOKEN_VARIABLE} to "
        "what it holds"
    )


def new_token() -> str:
    return secrets.token_urlsafe(32)


def ensure_token() -> str:
    """Write a new token unless there is one. It appears whole, even if two managers start at once."""
    while not (token := find_token()):
        folder = os.path.dirname(token_path())
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                print(new_token(), file=draft, flush=True)
                platform.sync(draft.fileno())
                os.link(draft.name, token_path())
        except OSError as error:
            raise ClusterError(
                f"cannot write a token in {folder}: {error.strerror}; set {TOKEN_VARIABLE} instead"
            ) from None
    return token


@cache
def credentials_from(token: str) -> bytes:
    """An Ed25519 key and its certificate, as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    # Anyone who can connect sees the public key, so guessing at a token that a person chose must be slow.
    seed = hashlib.scrypt(os.fsencode(token), salt=b"adryad cluster key", n=1 << 14, r=8, p=1, dklen=32)
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "adryad")])
    always = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *always).sign(key, None)
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@cache
def tls(credentials: bytes, *, serving: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    if serving:
        context.num_tickets = 0
    # `ssl` loads keys only from paths.
    with platform.path_to(credentials) as certificate, platform.path_to(credentials) as key:
        context.load_cert_chain(certificate, key)
    context.load_verify_locations(cadata=credentials.decode())
    return context
