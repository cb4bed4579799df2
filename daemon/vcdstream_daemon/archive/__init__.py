"""Writes the archive, and searches it for each new reference (look-back)."""
