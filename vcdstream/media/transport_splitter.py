"""Finds the points at which the tracks or codecs of an MPEG transport stream change."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from vcdstream.media import transport_tables as tables
from vcdstream.media.sections import SectionStart, SplitterOutput
from vcdstream.media.transport_tables import NULL_PID, PACKET_BYTES, PAT_PID, StreamType

_PACKET_STRIDES = 188, 192, 204
_SYNC_PACKET_COUNT = 5
SYNC_PATTERN = re.compile(
    b"|".join(b"((?:G.{%d}){%d}G)" % (n - 1, _SYNC_PACKET_COUNT - 1) for n in _PACKET_STRIDES),
    re.DOTALL,
)
"""Matches consecutive packets. The number of the group indicates their stride."""
_SYNC_WINDOW_BYTES = _SYNC_PACKET_COUNT * max(_PACKET_STRIDES)
_SYNC_BYTE, _UNIT_START_FLAG = 0x47, 0x40
_CLOCK_HZ = 90_000
_LATE_TRACK_SECONDS = 2.0
"""A track that begins later than this in a section may be missed by the demuxer's probing."""
_TRACK_TIMEOUT_SECONDS = 3.0
"""An audio track without packets for this long has ended, and another may be selected."""
_MAX_CONTINUOUS_STEP_SECONDS = 1.0
_DISCONTINUITY_FLAG_PES_COUNT = 20
"""A discontinuity indicator explains a timestamp jump within this many PES packets."""
_MAX_LOOKAHEAD_PES_COUNT, _MAX_LOOKAHEAD_BYTES = 12, 8 << 20
"""Limit the search for the remainders of the PES packets that a section boundary interrupts."""


@dataclass(slots=True)
class _TrackState:
    is_video: bool
    codec: StreamType | None = None
    timestamp: float | None = None
    seconds: float = 0.0
    """The time of the latest packet since the start of the section, without jumps."""


class _FormatMonitor:
    """Follows the tables and PES headers, and decides at which packet a section begins."""

    def __init__(self) -> None:
        self.table_pids = {PAT_PID}
        self.tracks: dict[int, _TrackState] = {}
        """The video and audio tracks that have had packets in this section, by PID."""
        self.codec_corrections: dict[int, StreamType] = {}
        """The actual codec of each PID for which the PMT names another."""
        self._pat = b""
        self._pmt_pids: dict[int, int] = {}
        self._pmts: dict[int, bytes] = {}
        self._declared_streams: dict[int, tables.ElementaryStream] = {}
        self._has_lost_programme = False
        self._partial_tables: dict[int, bytes] = {}
        self._repeated_payloads: dict[int, bytes] = {}
        """The latest packet of each table PID, if it held whole tables."""
        self._codecs: dict[int, StreamType] = {}
        self._last_identified: dict[int, StreamType | None] = {}
        self._section_seconds = 0.0
        self._flagged_pes_count = 0

    @property
    def has_tables(self) -> bool:
        return bool(self._pmts)

    @property
    def has_all_tracks(self) -> bool:
        """Whether any further track would begin a new section."""
        return self._section_seconds > _LATE_TRACK_SECONDS

    def begin_section(self, packet_stride: int) -> bytes:
        """Reset the state of the tracks, and return the tables for the next demuxer."""
        self.tracks, self._section_seconds, self._flagged_pes_count = {}, 0.0, 0
        pmts = [
            (self._pmt_pids[number], tables.replace_stream_types(pmt, self.codec_corrections))
            for number, pmt in self._pmts.items()
        ]
        return tables.packetize_tables([(PAT_PID, self._pat), *pmts] if pmts else [], packet_stride)

    def add_packet(self, pid: int, packet: bytes) -> SectionStart | None:
        if packet[1] & 0x80 or packet[3] & 0xC0:  # Corrupt or scrambled.
            return None
        has_adaptation_field = packet[3] & 0x20
        if has_adaptation_field and packet[4] and packet[5] & 0x80:
            self._flagged_pes_count = _DISCONTINUITY_FLAG_PES_COUNT
        payload = packet[5 + packet[4] if has_adaptation_field else 4 :]
        is_unit_start = bool(packet[1] & _UNIT_START_FLAG)
        if not packet[3] & 0x10 or not payload:
            return None
        if is_unit_start and payload.startswith(b"\0\0\1") and len(payload) > 13:
            return self._add_pes_header(pid, payload)
        if pid not in self.table_pids or self._repeated_payloads.get(pid) == payload:
            return None
        is_whole = is_unit_start and pid not in self._partial_tables
        start = self._add_table_data(pid, payload, is_unit_start)
        self._repeated_payloads[pid] = (
            payload if is_whole and pid not in self._partial_tables else b""
        )
        return start

    def _add_table_data(self, pid: int, payload: bytes, is_unit_start: bool) -> SectionStart | None:
        partial = self._partial_tables.pop(pid, b"")
        pieces = [partial + payload] if partial else []
        if is_unit_start:
            pieces = [partial and partial + payload[1 : 1 + payload[0]], payload[1 + payload[0] :]]
        start = None
        for data in pieces:
            self._partial_tables.pop(pid, None)
            while data and data[0] != 0xFF:
                size = 3 + (int.from_bytes(data[1:3]) & 0xFFF)
                if len(data) < size:
                    self._partial_tables[pid] = data
                    break
                start = self._add_table(pid, data[:size]) or start
                data = data[size:]
        return start

    def _add_table(self, pid: int, table: bytes) -> SectionStart | None:
        number = int.from_bytes(table[3:5])
        if table in (self._pat, self._pmts.get(number)) or not tables.is_valid_table(table):
            return None
        if pid == PAT_PID and table[0] == tables.PAT_TABLE_ID:
            pmt_pids = tables.read_pmt_pids(table)
            pmts = {n: pmt for n, pmt in self._pmts.items() if pmt_pids.get(n) == self._pmt_pids[n]}
            self._has_lost_programme |= len(pmts) < len(self._pmts)
            self._pat, self._pmt_pids, self._pmts = table, pmt_pids, pmts
            self.table_pids, self._repeated_payloads = {PAT_PID, *pmt_pids.values()}, {}
        elif table[0] == tables.PMT_TABLE_ID and self._pmt_pids.get(number) == pid:
            return self._add_pmt(number, table)
        return None

    def _add_pmt(self, number: int, pmt: bytes) -> SectionStart | None:
        previous_pmt, self._pmts[number] = self._pmts.get(number), pmt
        streams = tables.read_elementary_streams(pmt)
        if previous_pmt and streams == tables.read_elementary_streams(previous_pmt):
            return None
        self._declared_streams = {
            stream.pid: stream
            for table in self._pmts.values()
            for stream in tables.read_elementary_streams(table)
        }
        for stream in streams:
            self._codecs.pop(stream.pid, None)
            self.codec_corrections.pop(stream.pid, None)
        is_splice, self._has_lost_programme = bool(previous_pmt) or self._has_lost_programme, False
        if is_splice or self._section_seconds > _LATE_TRACK_SECONDS:
            return SectionStart(is_splice=is_splice)
        return None

    def _add_pes_header(self, pid: int, pes: bytes) -> SectionStart | None:
        is_video, is_audio = pes[3] >> 4 == 0xE, pes[3] >> 5 == 0b110
        declared = self._declared_streams.get(pid)
        codec = tables.identify_codec(pes[9 + pes[8] :], is_video)
        if not (is_video or is_audio or codec or (declared and declared.codec)):
            return None
        is_unknown_pid = pid not in self._last_identified and not declared
        if self._update_codec(pid, codec):
            return SectionStart(is_splice=bool(self.tracks))
        track = self.tracks.get(pid)
        if track is None:
            is_probing_over = is_unknown_pid and self.tracks.keys() & self._declared_streams.keys()
            if is_probing_over or self._section_seconds > _LATE_TRACK_SECONDS:
                is_replacement = is_unknown_pid and any(
                    other.is_video == is_video for other in self.tracks.values()
                )
                return SectionStart(is_splice=is_replacement or bool(self._flagged_pes_count))
            track = self.tracks[pid] = _TrackState(is_video, seconds=self._section_seconds)
        track.codec = self._codecs.get(pid)
        self._flagged_pes_count = max(self._flagged_pes_count - 1, 0)
        if pes[7] & 0x80:
            timestamp = _read_timestamp(pes[9:14])
            step = 0.0 if track.timestamp is None else timestamp - track.timestamp
            track.timestamp = timestamp
            if abs(step) <= _MAX_CONTINUOUS_STEP_SECONDS:
                track.seconds += step
                self._section_seconds = max(self._section_seconds, track.seconds)
            elif self._flagged_pes_count:
                return SectionStart(is_splice=True)
        return None if is_video else self._check_audio_tracks(track)

    def _check_audio_tracks(self, active_track: _TrackState) -> SectionStart | None:
        active_track.seconds = max(active_track.seconds, self._section_seconds - 1)
        min_seconds = self._section_seconds - _TRACK_TIMEOUT_SECONDS
        has_ended = any(not t.is_video and t.seconds < min_seconds for t in self.tracks.values())
        return SectionStart() if has_ended else None

    def _update_codec(self, pid: int, codec: StreamType | None) -> bool:
        """Record the codec of a PES packet, and return whether the demuxer expects another."""
        # An audio PES packet may begin in the middle of a frame, with any bytes.
        is_aligned = self._last_identified.get(pid) is not None
        self._last_identified[pid] = codec
        if codec is None or codec is self._codecs.get(pid):
            return False
        declared = self._declared_streams.get(pid)
        if not (codec.is_video or is_aligned) or (declared and not declared.codec):
            return False
        expected_codec = self._codecs.get(pid) or (declared and declared.codec)
        self._codecs[pid] = codec
        if declared and codec is not declared.codec:
            self.codec_corrections[pid] = codec
        else:
            self.codec_corrections.pop(pid, None)
        return expected_codec is not None and codec is not expected_codec


class TransportStreamSplitter:
    """Cuts between PES packets. It replaces packets with null packets, so that offsets stay."""

    def __init__(self) -> None:
        self._monitor = _FormatMonitor()
        self._buffer = bytearray()
        self._stride = 0
        """The distance between packets in bytes, or 0 while synchronisation is lost."""
        self._next_section: SectionStart | None = None
        self._withheld_start: SectionStart | None = SectionStart()
        """The current section's start, until the section has tables or all its tracks are known."""
        self._withheld_data = bytearray()
        self._has_output = False
        self._last_stride = PACKET_BYTES

    def split(self, data: bytes) -> SplitterOutput:
        self._buffer += data
        output: SplitterOutput = []
        while self._advance(output, is_final=not data):
            pass
        if not data:
            self._output_bytes(output, len(self._buffer), is_section_end=True)
        return output

    def _advance(self, output: SplitterOutput, is_final: bool) -> bool:
        """Process the buffer up to the next change of state. Return False if it needs more data."""
        if self._next_section is not None:
            return self._end_section(self._next_section, output, is_final)
        if self._stride:
            return self._scan_packets(output)
        if match := SYNC_PATTERN.search(self._buffer):
            self._stride = self._last_stride = _PACKET_STRIDES[(match.lastindex or 1) - 1]
        size = match.start() if match else max(len(self._buffer) - _SYNC_WINDOW_BYTES, 0)
        self._output_bytes(output, size)
        return bool(match)

    def _output_bytes(
        self, output: SplitterOutput, size: int, is_section_end: bool = False
    ) -> None:
        """Move `size` bytes to `output`. A section without tables gets them from its tracks."""
        monitor, data = self._monitor, bytes(self._buffer[:size])
        del self._buffer[:size]
        if self._withheld_start is None:
            output.append(data)
            return
        self._withheld_data += data
        is_full = monitor.has_all_tracks or len(self._withheld_data) > _MAX_LOOKAHEAD_BYTES
        if monitor.has_tables or is_full or is_section_end:
            start = self._withheld_start
            if not monitor.has_tables:
                codecs = {pid: track.codec for pid, track in monitor.tracks.items()}
                header = tables.packetize_tables(tables.build_tables(codecs), self._last_stride)
                start = start._replace(header=header)
            output += [start] * (self._has_output or not monitor.has_tables)
            output.append(bytes(self._withheld_data))
            self._withheld_start, self._has_output = None, True
            self._withheld_data.clear()

    def _scan_packets(self, output: SplitterOutput) -> bool:
        """Output packets up to a boundary or a loss of synchronisation. Return whether one came."""
        buffer, stride, monitor = self._buffer, self._stride, self._monitor
        sync_bytes = buffer[: len(buffer) // stride * stride : stride]
        packet_count = len(sync_bytes) - len(sync_bytes.lstrip(b"G"))
        offset, table_pids = 0, None
        while table_pids is not monitor.table_pids and self._next_section is None:
            table_pids = monitor.table_pids  # A new PAT changes which packets are relevant.
            stop = packet_count * stride
            for offset, pid in self._find_relevant_packets(offset, stop):  # noqa: B020
                packet = bytes(buffer[offset : offset + PACKET_BYTES])
                self._next_section = monitor.add_packet(pid, packet)
                if pid in table_pids and (monitor.codec_corrections or self._next_section):
                    self._replace_with_null_packet(offset)
                if self._next_section is not None or table_pids is not monitor.table_pids:
                    break
        if self._next_section is not None:
            self._output_bytes(output, offset, is_section_end=True)
            return True
        self._output_bytes(output, packet_count * stride)
        if packet_count < len(sync_bytes):
            self._stride = 0
        return not self._stride

    def _find_relevant_packets(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the offset and PID of each table packet, unit start and flagged discontinuity."""
        packets = np.frombuffer(self._buffer[start:stop], np.uint8).reshape(-1, self._stride)
        pids = (packets[:, 1].astype(np.int32) << 8 | packets[:, 2]) & NULL_PID
        is_relevant = (packets[:, 1] & _UNIT_START_FLAG) | (
            packets[:, 3] << 2 & packets[:, 5] & 128
        )
        for pid in self._monitor.table_pids:
            is_relevant |= pids == pid
        indices = np.flatnonzero(is_relevant)
        return list(
            zip((start + indices * self._stride).tolist(), pids[indices].tolist(), strict=True)
        )

    def _end_section(self, start: SectionStart, output: SplitterOutput, is_final: bool) -> bool:
        """Move the remainders of interrupted PES packets to the old section, once all are here."""
        buffer, stride = self._buffer, self._stride
        open_pids, remainder_offsets = set(self._monitor.tracks), []
        pes_counts: Counter[int] = Counter()
        for offset in range(0, len(buffer) - stride + 1, stride):
            pid = int.from_bytes(buffer[offset + 1 : offset + 3]) & NULL_PID
            if buffer[offset + 1] & _UNIT_START_FLAG:
                open_pids.discard(pid)
                pes_counts[pid] += 1
            elif pid in open_pids:
                remainder_offsets.append(offset)
            is_too_far = pes_counts[pid] > _MAX_LOOKAHEAD_PES_COUNT or offset > _MAX_LOOKAHEAD_BYTES
            if not open_pids or is_too_far or buffer[offset] != _SYNC_BYTE:
                break
        else:
            if not is_final:
                return False
        trailer = b"".join(buffer[offset : offset + stride] for offset in remainder_offsets)
        for offset in remainder_offsets:
            self._replace_with_null_packet(offset)
        header = self._monitor.begin_section(stride)
        self._withheld_start = start._replace(header=header, trailer=trailer)
        self._next_section = None
        return True

    def _replace_with_null_packet(self, offset: int) -> None:
        self._buffer[offset + 1 : offset + 4] = NULL_PID.to_bytes(2) + b"\x10"


def _read_timestamp(field: bytes) -> float:
    bits = int.from_bytes(field)
    return ((bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF) / _CLOCK_HZ
