"""An SMTP server on loopback that records messages."""

import socket
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller


class SmtpServer:
    """Use it as a context manager. `reply` is the response to each message."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=a@example.org&to=b@example.org"
        self.reply = "250 OK"
        self.messages = []
        self._controller = Controller(
            self, "127.0.0.1", port, ready_timeout=60, server_hostname="localhost"
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def subjects(self):
        return [message["subject"] for message in self.messages]

    async def handle_DATA(self, server, session, envelope):
        if self.reply.startswith("250"):
            self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return self.reply
