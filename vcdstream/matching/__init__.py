"""Turns search neighbours into airings: voting, verification and the airing lifecycle."""
