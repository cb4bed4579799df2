"""Reads the packets of a file, or of a single connection to a stream."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import av

from vcdstream.media.container import describe_media_error, get_url_scheme, open_media
from vcdstream.media.demuxer import MediaPacket, read_packets
from vcdstream.util.errors import MediaError
from vcdstream.util.redaction import redact_urls


@contextmanager
def open_packet_source(location: str | Path) -> Iterator[Iterator[MediaPacket]]:
    """Open a path or URL. Its packets can be decoded until the context exits."""
    with ExitStack() as resources:
        if get_url_scheme(location):
            yield _read_stream_packets(str(location), resources)
        else:
            yield read_packets(resources.enter_context(open_media(location)))


def _read_stream_packets(url: str, resources: ExitStack) -> Iterator[MediaPacket]:
    # Imported lazily: the stream clients are slow to load, and files do not need them.
    from vcdstream.media.streams.connector import StreamConnector
    from vcdstream.media.streams.options import StreamOptions
    from vcdstream.media.streams.segments import StreamEnded

    connector = StreamConnector(StreamOptions(url))
    try:
        for item in resources.enter_context(closing(connector.read_connection(resources))):
            if isinstance(item, MediaPacket):
                yield item
    except StreamEnded:
        return
    except MediaError as error:
        raise MediaError(redact_urls(error.reason), redact_urls(url)) from None
    except (av.FFmpegError, OSError) as error:
        raise MediaError(describe_media_error(error), redact_urls(url)) from None
