"""Feeds live sources and watched directories to pipelines, and imports references."""
