"""Handing an approval back unspent."""

from askonce.protocol.fields import Input
from askonce.protocol.requests import WorkerId


class Release(Input):
    worker_id: WorkerId
