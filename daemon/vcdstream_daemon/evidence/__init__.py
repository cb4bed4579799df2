"""The clip and image recorded for each airing, their disk quota, and rejection signatures."""
