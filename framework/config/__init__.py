"""Strict gin: reading confs, checking them, and the snapshot that a run keeps."""
