"""Delivers every record of the event stream to every webhook, at least once."""
