"""Memory, caches, threads and signals."""
