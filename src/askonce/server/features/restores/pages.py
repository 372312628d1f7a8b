"""The page to which the notices of a restore lead."""

from starlette.responses import Response

from askonce.server.core.callers import ADMINS
from askonce.server.features.restores import operations
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_PATH = "/admin/restore"


async def restore_page(request: PageRequest) -> Response:
    return request.render("restores/restore.html", restored=await operations.review(request.context))


@refused_on(restore_page)
async def resume(request: PageRequest) -> Response:
    await operations.resume(request.context)
    return request.redirect(_PATH)


PAGES = [PageRoute("GET", _PATH, restore_page, ADMINS), PageRoute("POST", _PATH, resume, ADMINS)]
