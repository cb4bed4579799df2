"""`vcdstream demo`: runs the daemon on a synthetic channel that is served on loopback."""
