"""Clients for live streams. HLS, DASH and SRT are implemented here; FFmpeg handles the rest."""
