"""The server, measured as ratios within one interleaved run. See docs/performance.md."""
