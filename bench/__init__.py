"""Benchmarks. Each runs real servers on loopback and counts only correct answers."""
