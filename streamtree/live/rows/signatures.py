"""Signed rows and predictions on MQTT topics, in a form that a shell script or a microcontroller can make.

    TAG SERIAL TEXT

The tag is the hexadecimal HMAC-SHA-256 of the topic, a space, the serial, a space and the text. The serial
is a whole number that rises from each message to the next, such as the time in milliseconds.
"""

import hmac

from streamtree._errors import InputError

_MOST_SERIAL_DIGITS = 19


class TopicSigner:
    """Signs and checks the messages of one topic, so that none is valid on another topic.

    >>> signer = TopicSigner(bytes(32), "farm/rows")
    >>> signer.verified(signer.signed(7, b"21.5,dry"))
    (7, b'21.5,dry')
    """

    def __init__(self, key: bytes, topic: str) -> None:
        self._key = key
        self._topic = topic.encode()

    def signed(self, serial: int, text: bytes) -> bytes:
        content = b"%d %b" % (serial, text)
        return self._tag(content) + b" " + content

    def verified(self, message: bytes) -> tuple[int, bytes]:
        """Return a message's serial and its text, or raise an `InputError` if its tag is wrong."""
        tag, _, content = message.partition(b" ")
        if not hmac.compare_digest(tag.lower(), self._tag(content)):
            raise InputError("it is not signed with the topics' key; see sign_topics in the manual")
        serial, _, text = content.partition(b" ")
        if not serial.isdigit() or len(serial) > _MOST_SERIAL_DIGITS:
            raise InputError(f"its serial is no whole number of up to {_MOST_SERIAL_DIGITS} digits")
        return int(serial), text

    def _tag(self, content: bytes) -> bytes:
        return hmac.digest(self._key, self._topic + b" " + content, "sha256").hex().encode()
