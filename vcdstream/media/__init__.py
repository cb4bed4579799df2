"""Demuxing and decoding of files and streams, the packet ring buffer, and reference proxies."""
