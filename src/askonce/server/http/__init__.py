"""What turns operations into a JSON API and into pages, with the limits and the monitoring around both."""
