"""Airings, references and spans, with the rules of identity, extent and merging. Does no I/O."""
