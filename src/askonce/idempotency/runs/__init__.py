"""One run of a request or call under its key, whichever interface it came through."""
