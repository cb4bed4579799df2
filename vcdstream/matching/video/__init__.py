"""Verification and tracking of video hypotheses.

`measurement`, `still_measurement` and `version_measurement` turn frames into observations.
`state_machine` and `still_state_machine` decide on those observations, and use no frames.
`realignment` measures other alignments of a track, and `timing_rules` decides between them.
`track` and `stills` connect the two sides, and `verifier` creates the tracks.
"""
