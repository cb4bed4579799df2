from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip

STORED_METADATA = (
    b'{"start": 3.0, "end": 9.0, "reference_start": 0.5, "speed": 1.04, "coverage": 0.9, '
    b'"finished": true}'
)


def test_metadata_keeps_its_stored_format(tmp_path):
    clip, metadata = EvidenceClip(tmp_path, "4f1c"), ClipMetadata(3.0, 9.0, 0.5, 1.04, 0.9, True)
    clip.create_directory()
    clip.write_metadata(metadata)
    assert (tmp_path / "_4f" / "4f1c.json").read_bytes() == STORED_METADATA
    assert clip.read_metadata() == metadata


def test_missing_or_empty_metadata_reads_as_none(tmp_path):
    clip = EvidenceClip(tmp_path, "4f1c")
    assert clip.read_metadata() is None
    clip.create_directory()
    clip.metadata_path.touch()
    assert clip.read_metadata() is None
