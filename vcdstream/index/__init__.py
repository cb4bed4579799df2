"""Nearest-neighbour indexes and geometric verification, independent of any descriptor."""
