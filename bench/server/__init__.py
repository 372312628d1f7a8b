"""The server, measured as ratios within one interleaved run. See docs/explanation/performance.md."""
