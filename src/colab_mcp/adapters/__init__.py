"""The ports, implemented on real I/O."""
