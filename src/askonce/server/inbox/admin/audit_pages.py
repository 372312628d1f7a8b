"""The admin page for the record of decisions: the audit export, and the keys that sign receipts."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.admin import AuditQuery
from askonce.protocol.decoding import convert
from askonce.protocol.receipts import KEY_SET_PATH
from askonce.server.inbox.account.forms import refused_on
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import audit, receipts, sources
from askonce.server.rules.callers import ADMINS

_PATH = "/admin/audit"


async def audit_page(visit: Visit, **shown: Any) -> Response:
    return visit.render(
        "admin/audit.html",
        sources=(await sources.list_all(visit.context)).data,
        receipt_keys=(await receipts.public_keys(visit.context)).keys,
        key_set_path=KEY_SET_PATH,
        **shown,
    )


@refused_on(audit_page)
async def download(visit: Visit) -> Response:
    given = {name: visit.query.text(name) or None for name in AuditQuery.__struct_fields__}
    return await audit.export(visit.context, convert(given, AuditQuery))


async def rotate_receipt_key(visit: Visit) -> Response:
    await receipts.rotate_key(visit.context)
    return visit.redirect(_PATH, notice="A new key signs receipts from now on. Older receipts still verify.")


async def withdraw_receipt_key(visit: Visit) -> Response:
    await receipts.withdraw_key(visit.context, visit.form.text("kid"))
    return visit.redirect(_PATH, notice="The key is withdrawn.")


PAGES = [
    PageRoute("GET", _PATH, audit_page, ADMINS),
    PageRoute("GET", f"{_PATH}/export", download, ADMINS),
    PageRoute("POST", "/admin/receipt-keys/rotate", rotate_receipt_key, ADMINS),
    PageRoute("POST", "/admin/receipt-keys/withdraw", withdraw_receipt_key, ADMINS),
]
