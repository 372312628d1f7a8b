"""The pages for getting in, and for a person's own account."""

from askonce.server.inbox.account import entry, own

PAGES = [*entry.PAGES, *own.PAGES]
