"""Process infrastructure: child processes, logging, leases, metrics and the private Redis."""
