"""The admin page for the record of decisions: the audit export, and the keys that sign receipts."""

from starlette.responses import Response

from askonce.protocol.admin import AuditQuery
from askonce.protocol.chain import SendCheckpoints
from askonce.protocol.decoding import convert
from askonce.protocol.receipts import KEY_SET_PATH
from askonce.server.core.callers import ADMINS, AUDITORS
from askonce.server.features.audit import checkpoints, operations
from askonce.server.features.notifications.operations import destinations
from askonce.server.features.receipts import operations as receipts
from askonce.server.features.sources import operations as sources
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_PATH = "/admin/audit"


async def audit_page(request: PageRequest) -> Response:
    return request.render(
        "audit/audit.html",
        sources=(await sources.list_all(request.context)).data,
        receipt_keys=(await receipts.public_keys(request.context)).keys,
        key_set_path=KEY_SET_PATH,
        chain=await checkpoints.status(request.context),
        destinations=(await destinations.list_all(request.context)).data
        if request.context.caller.role in ADMINS
        else [],
    )


@refused_on(audit_page)
async def download(request: PageRequest) -> Response:
    given = {name: request.query.text(name) or None for name in AuditQuery.__struct_fields__}
    return await operations.export(request.context, convert(given, AuditQuery))


@refused_on(audit_page)
async def send_checkpoints(request: PageRequest) -> Response:
    chosen = request.form.text("destination_id") or None
    await checkpoints.send_to(request.context, convert({"destination_id": chosen}, SendCheckpoints))
    return request.redirect(_PATH, notice="Saved. The first goes out in a moment." if chosen else "Saved.")


async def rotate_receipt_key(request: PageRequest) -> Response:
    await receipts.rotate_key(request.context)
    return request.redirect(
        _PATH, notice="A new key signs receipts from now on. Older receipts still verify."
    )


@refused_on(audit_page)
async def withdraw_receipt_key(request: PageRequest) -> Response:
    await receipts.withdraw_key(request.context, request.form.text("kid"))
    return request.redirect(_PATH, notice="The key is withdrawn.")


PAGES = [
    PageRoute("GET", _PATH, audit_page, AUDITORS, tabs=[Tab("admin", 50, "Audit")]),
    PageRoute("GET", f"{_PATH}/export", download, AUDITORS),
    PageRoute("POST", f"{_PATH}/checkpoints", send_checkpoints, ADMINS),
    PageRoute("POST", "/admin/receipt-keys/rotate", rotate_receipt_key, ADMINS),
    PageRoute("POST", "/admin/receipt-keys/withdraw", withdraw_receipt_key, ADMINS),
]
