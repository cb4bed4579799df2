"""Descriptors of video frames and audio, and the views and chunks that they are computed from."""
