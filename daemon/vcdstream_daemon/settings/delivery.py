"""Settings of webhook and notification receivers, their filters and their signing secrets."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator, model_validator

from vcdstream.model.metadata import matches_metadata
from vcdstream_daemon.settings.webhook_secrets import parse_secrets


class WebhookReceiver(NamedTuple):
    """One webhook. Logs, metrics and the stream cursor use `name`, because `url` may be secret."""

    name: str
    url: str

    def __repr__(self) -> str:
        return f"WebhookReceiver({self.name!r})"

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `[NAME=]URL`. A ValueError never quotes `text`."""
        match = re.fullmatch(r"(?:([\w.-]+)\s*=\s*)?(https?://\S+)", text.strip(), re.IGNORECASE)
        if not match:
            raise ValueError("a webhook is an http:// or https:// URL, with or without NAME= first")
        name, url = match.groups()
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or port == 0:
            raise ValueError(
                "a webhook's URL has no valid host and port "
                "(in a password, write / ? and # as %2F %3F and %23)"
            )
        endpoint = f"{host}:{port}{parts.path}?{parts.query}"
        return cls(name or f"{host}-{sha256(endpoint.encode()).hexdigest()[:8]}", url)


class NotificationReceiver(NamedTuple):
    """One Apprise URL. Every part of `url` but the scheme may be secret, even the host."""

    name: str
    url: str

    def __repr__(self) -> str:
        return f"NotificationReceiver({self.name!r})"

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `[NAME=]URL`. A ValueError never quotes `text`."""
        match = re.fullmatch(r"(?:([\w.-]+)\s*=\s*)?(([A-Za-z0-9]+)://.*)", text.strip())
        if not match:
            raise ValueError("a notification is an Apprise URL, with or without NAME= first")
        name, url, scheme = match.groups()
        return cls(name or f"{scheme.lower()}-{sha256(url.encode()).hexdigest()[:8]}", url)


EventType = Literal["start", "update", "end", "correction", "file", "concept", "booking", "source"]


class ReceiverFilter(BaseModel, extra="forbid"):
    events: list[EventType] | None = Field(default=None, min_length=1)
    metadata: dict[str, str | list[str]] = {}

    def accepts_record(self, record: Mapping[str, Any]) -> bool:
        """With `metadata`, a record that has none passes only if `events` names its type."""
        if self.events and record.get("event") not in self.events:
            return False
        if not self.metadata:
            return True
        if "metadata" in record:
            return matches_metadata(record["metadata"], self.metadata)
        if matches := record.get("matches"):  # A verdict must not disclose another's references.
            return all(matches_metadata(match["metadata"], self.metadata) for match in matches)
        return bool(self.events)


class DeliverySettings(BaseModel):
    webhooks: list[str] = Field(
        default=[],
        repr=False,
        description="Receivers that get every record as a signed POST, each as URL or NAME=URL.",
    )
    webhook_secret: str | None = Field(
        default=None,
        repr=False,
        description="The whsec_ secret of the first receiver, or several with spaces between them. "
        "Without one, the store makes its own, which `vcdstream webhooks secret` prints.",
    )
    webhook_secrets: dict[str, str] = Field(
        default={},
        repr=False,
        description="The secrets of receivers by name, in place of those that the store makes.",
    )
    notifications: list[str] = Field(
        default=[],
        repr=False,
        description="Apprise URLs that get a message for each faulty spot and each outage, "
        "each as URL or NAME=URL.",
    )
    receiver_filters: dict[str, ReceiverFilter] = Field(
        default={}, description="By receiver name: the events and the metadata that it gets."
    )

    @field_validator("notifications")
    @classmethod
    def _validate_notifications(cls, notifications: list[str]) -> list[str]:
        for text in notifications:
            NotificationReceiver.from_text(text)
        return notifications

    @model_validator(mode="after")
    def _validate_receiver_names(self) -> Self:
        names = [receiver.name for receiver in self.all_receivers]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two receivers are both named {duplicates[0]}: rename one")
        for receiver in self.notification_receivers:
            events = self.get_receiver_filter(receiver.name).events or ()
            if unsupported := set(events) - {"booking", "source"}:
                raise ValueError(
                    f"receiver_filters.{receiver.name}: a notification gets only the events "
                    f"booking and source, not {min(unsupported)}"
                )
        return self

    @field_validator("webhooks")
    @classmethod
    def _validate_unique_names(cls, webhooks: list[str]) -> list[str]:
        urls: dict[str, str] = {}
        for name, url in map(WebhookReceiver.from_text, webhooks):
            if urls.setdefault(name, url) != url:
                raise ValueError(f"two webhooks are both named {name}: give each its own NAME=")
        return webhooks

    @field_validator("webhook_secret")
    @classmethod
    def _validate_secret(cls, secret: str | None) -> str | None:
        if secret:
            parse_secrets(secret)
        return secret or None

    @field_validator("webhook_secrets")
    @classmethod
    def _validate_named_secrets(cls, secrets: dict[str, str]) -> dict[str, str]:
        for secret in secrets.values():
            parse_secrets(secret)
        return secrets

    @property
    def receivers(self) -> list[WebhookReceiver]:
        return list(dict.fromkeys(map(WebhookReceiver.from_text, self.webhooks)))

    @property
    def notification_receivers(self) -> list[NotificationReceiver]:
        return list(dict.fromkeys(map(NotificationReceiver.from_text, self.notifications)))

    @property
    def all_receivers(self) -> list[WebhookReceiver | NotificationReceiver]:
        return [*self.receivers, *self.notification_receivers]

    def get_receiver_filter(self, name: str) -> ReceiverFilter:
        return self.receiver_filters.get(name, ReceiverFilter())
