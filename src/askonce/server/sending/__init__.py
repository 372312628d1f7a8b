"""The two ways out of the server: signed webhooks, and notifications through Apprise."""
