"""Compares a located copy with its reference in fine detail."""
