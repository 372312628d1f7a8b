"""Open Actions as admins look after them: those that are stranded, and cancelling many at once."""
