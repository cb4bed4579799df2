"""The HTTP endpoints and the probe behind Prometheus metrics and health checks."""
