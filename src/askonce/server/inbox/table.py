"""Every page, and who may open it."""

from askonce.server.inbox import account, action_page, admin, delivery, list_page

PAGES = [*list_page.PAGES, *action_page.PAGES, *account.PAGES, *admin.PAGES, *delivery.PAGES]
