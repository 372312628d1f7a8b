"""A stand-in for Slack on loopback, written from its documentation."""
