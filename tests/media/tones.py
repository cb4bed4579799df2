"""Writes audio files of sine waves."""

import av
import numpy as np


def write_tones(path, *tracks, codec="pcm_s16le", layout="mono", rate=48000, start=0):
    """Write 4 s in which each channel of each track is a sine wave: (hertz, amplitude)."""
    times = np.arange(4 * rate) / rate
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, rate, layout=layout) for _ in tracks]
        for first in range(0, len(times), 2000):
            for stream, channels in zip(streams, tracks, strict=True):
                block_times = times[first : first + 2000, None]
                frequency, amplitude = np.transpose(channels)
                samples = (amplitude * np.sin(2 * np.pi * frequency * block_times)).astype(
                    np.float32
                )
                frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
                frame.sample_rate, frame.pts = rate, start * rate + first
                container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode(None))
    return path


def write_pcm(path, *tracks):
    """Write a stream for each array of int16 samples, whose shape is (samples, 2)."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("pcm_s16le", 48000, layout="stereo") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", "stereo")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux(stream.encode(frame))
    return path
