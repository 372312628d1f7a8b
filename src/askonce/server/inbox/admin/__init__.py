"""The pages on which admins manage Sources and people, and export the record."""

from askonce.server.inbox.admin import audit_pages, people_pages, source_pages

PAGES = [*source_pages.PAGES, *people_pages.PAGES, *audit_pages.PAGES]
