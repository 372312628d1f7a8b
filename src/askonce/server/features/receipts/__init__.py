"""The keys that sign receipts."""

from askonce.protocol.receipts import KEY_SET_PATH
from askonce.server.feature import Feature
from askonce.server.features.receipts import operations, store
from askonce.server.http.route import Route

FEATURE = Feature(
    prepare=store.prepare,
    routes=[
        Route("GET", KEY_SET_PATH, operations.public_keys, wrapped=False),
        Route("POST", "/v1/admin/receipt-keys", operations.rotate_key),
        Route("DELETE", "/v1/admin/receipt-keys/{kid}", operations.withdraw_key),
    ],
)
