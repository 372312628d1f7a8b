"""A request, to a person or to an API, takes effect once however often it is retried."""
