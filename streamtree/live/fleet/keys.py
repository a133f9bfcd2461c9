"""Reads and writes secrets, each in a file that only its owner can read."""

import os
import secrets
import stat
from pathlib import Path

from streamtree._errors import InputError

KEY_BYTES = 32


def write_new_key(path: Path) -> None:
    """Make a random key. The file is private from the moment that it exists, and never replaces one."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(secrets.token_hex(KEY_BYTES) + "\n")


def check_private(path: Path) -> None:
    """Refuse a file that other users can access."""
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise InputError(f"{path} can be accessed by other users; run: chmod 600 {path}")


def read_secret(path: Path) -> str:
    """Return a file's text without its line end. A file that others can access is refused."""
    try:
        check_private(path)
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the secret in {path}: {error}") from None


def read_key(path: Path) -> bytes:
    text = read_secret(path)
    try:
        key = bytes.fromhex(text)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise InputError(f"{path} must hold a key of {2 * KEY_BYTES} hexadecimal digits")
    return key
