"""Stored schedules in `run`: the settlement of bookings, and the outages that explain gaps."""
