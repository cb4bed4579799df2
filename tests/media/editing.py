"""Builds small irregular files by editing the bytes and packets of regular ones."""

from io import BytesIO

import av
import numpy as np

from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.demuxer import read_packets
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.media.searched_time import SearchedTimeTracker, SearchLedger
from vcdstream.model.records import Span

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}


def encode_part(
    level=100,
    *,
    seconds=4,
    start=0,
    format="mpegts",
    video="libx264",
    audio="aac",
    rate=48000,
    size=(64, 48),
    is_audio_first=False,
    frame_indices=None,
    video_options=None,
    **options,
):
    """Return a file with frames of the grey `level` and a tone of 5 Hz for each level."""
    output = BytesIO()
    with av.open(output, "w", format, container_options=options) as container:
        streams = {}
        for codec in filter(None, (audio, video) if is_audio_first else (video, audio)):
            if codec == audio:
                streams[codec] = container.add_stream(codec, rate, layout="mono")
                continue
            settings = {"g": "25", "threads": "1"} | (video_options or {})
            streams[codec] = container.add_stream(codec, 25, settings)
            streams[codec].cctx.width, streams[codec].cctx.height = size
        for index in range(25 * seconds):
            if video and (frame_indices is None or index in frame_indices):
                luma = level if frame_indices is None else index
                image = np.full((size[1] * 3 // 2, size[0]), 128, np.uint8)
                image[: size[1]] = luma
                frame = av.VideoFrame.from_ndarray(image, "yuv420p")
                frame.pts = 25 * start + index
                container.mux(streams[video].encode(frame))
            if audio:
                positions = np.arange(index * rate // 25, (index + 1) * rate // 25)
                tone = 0.3 * np.sin(2 * np.pi * 5 * level * positions / rate, dtype=np.float32)
                frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
                frame.sample_rate, frame.pts = rate, start * rate + int(positions[0])
                container.mux(streams[audio].encode(frame))
        for stream in streams.values():
            container.mux(stream.encode(None))
    return output.getvalue()


def drop_pids(data, *pids, start=0.0, end=1.0):
    """Remove the transport packets of `pids` between two fractions of `data`."""
    return b"".join(
        data[offset : offset + 188]
        for offset in range(0, len(data), 188)
        if int.from_bytes(data[offset + 1 : offset + 3]) & 0x1FFF not in pids
        or not start <= offset / len(data) < end
    )


class DecodedInput:
    """The samples and the searched time that a pipeline would get from `media_input`."""

    def __init__(self, media_input, **options):
        cache, decoder = DecodedFrameCache(PacketRingBuffer()), AudioDecoder()
        tracker, ledger = SearchedTimeTracker(("video", "audio")), SearchLedger()
        self.frames, self.chunks = [], []
        self.packets = list(read_packets(media_input, **options))
        for packet in [*self.packets, None]:
            chunks, final = [], packet is None
            if final:
                chunks = decoder.flush()
            elif packet.medium == "video":
                tracker.add_packet(packet)
                cache.add_packet(packet)
            else:
                tracker.add_packet(packet)
                chunks = decoder.decode_packet(packet)
            frames = cache.sample_frames(final)
            tracker.add_samples(frames, chunks, final)
            ledger.add_step(tracker.pop_searched_spans(final)[1], tracker.pop_reception())
            self.frames += frames
            self.chunks += chunks
        self.error_count = cache.error_count + decoder.error_count
        self.seconds = ledger.end_time
        self.unsearched = [
            (round(interval.start), round(interval.end), *interval.media, interval.reason)
            for interval in ledger.find_unsearched(Span(0, self.seconds))
        ]

    def get_video_level(self, time):
        frame = min(self.frames, key=lambda frame: abs(frame.time - time), default=None)
        return round(frame.luma.mean(), -1) if frame and abs(frame.time - time) < 0.4 else None

    def get_audio_level(self, time):
        """Return the `level` of `encode_part` whose tone is heard at `time`."""
        chunks = [chunk.samples for chunk in self.chunks if abs(chunk.time - time) < 0.5]
        if not chunks:
            return None
        spectrum = np.abs(np.fft.rfft(np.concatenate(chunks), AUDIO_SAMPLE_RATE))
        return round(int(spectrum.argmax()) / 5, -1)

    def get_levels(self, *times):
        return [(self.get_video_level(time), self.get_audio_level(time)) for time in times]


class ChunkedSource:
    """An unseekable stream that returns a random number of bytes at a time."""

    def __init__(self, data, rng):
        self._file, self._rng = BytesIO(data), rng

    def read(self, size):
        return self._file.read(min(size, self._rng.randint(1, 3000)))
