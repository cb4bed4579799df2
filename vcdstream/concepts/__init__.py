"""Concept detection after IBM's TRECVID 2009 system: train on examples, then tag frames."""
