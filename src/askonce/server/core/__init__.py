"""What every feature stands on: settings, callers, the write path, timers and retention."""
