"""Watched directories: detecting complete files, and searching or importing them."""
