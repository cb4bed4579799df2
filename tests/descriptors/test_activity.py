import numpy as np
import pytest

from vcdstream.descriptors.activity import EnergySequenceExtractor

TIMES = np.arange(0, 20, 0.1)
ENERGIES = np.sin(2.1 * TIMES) + 0.5 * np.sin(0.9 * TIMES)


def extract_sequences(times, energies):
    extractor = EnergySequenceExtractor()
    return [
        sequence
        for time, energy in zip(times, energies, strict=True)
        for sequence in extractor.add_energy(time, energy)
    ]


def test_sequences_are_invariant_to_offset_gain_and_time_shift():
    originals = extract_sequences(TIMES, ENERGIES)
    copies = extract_sequences(TIMES + 100, 3 * ENERGIES + 5)
    assert len(originals) == len(copies) > 10
    for original, copy in zip(originals, copies, strict=True):
        assert 2.49 < original.end - original.start < 6.01
        assert copy.start - original.start == pytest.approx(100)
        assert copy.regions == pytest.approx(original.regions, abs=0.01)


def test_sequences_start_at_local_extrema():
    sequences = extract_sequences(TIMES, np.cos(TIMES * np.pi / 2))
    starts = np.array([sequence.start for sequence in sequences])
    assert len(starts) and starts == pytest.approx(2 * np.round(starts / 2))


def test_flat_series_has_no_sequences():
    assert not extract_sequences(TIMES, 0.01 * ENERGIES)


def test_sequences_do_not_span_a_gap():
    sequences = extract_sequences(TIMES + 4 * (TIMES >= 10), ENERGIES)
    assert all(sequence.end < 10 or sequence.start > 14 for sequence in sequences)
