"""Live sources: receiving packets, queueing them, dating them, and searching them."""
