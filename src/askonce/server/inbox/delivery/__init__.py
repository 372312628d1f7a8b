"""The pages for destinations and the delivery log."""

from askonce.server.inbox.delivery import destination_pages, log_page

PAGES = [*destination_pages.PAGES, *log_page.PAGES]
