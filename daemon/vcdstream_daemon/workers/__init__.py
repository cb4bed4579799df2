"""RQ queues, their workers, and the client that submits searches."""
