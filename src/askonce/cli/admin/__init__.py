"""`askonce admin`: commands for the server's own machine. They work whether or not it is running."""

import click

from askonce.cli.lazy import LazyGroup

_COMMANDS = {
    "sources": [
        "add-source",
        "list-sources",
        "show-source",
        "update-source",
        "rotate-key",
        "revoke-key",
        "list-expiring",
        "rotate-webhook-secret",
        "activity",
    ],
    "rules": ["set-rules", "try-rules", "show-rules", "list-grants", "end-grant"],
    "people": [
        "add-user",
        "list-users",
        "update-user",
        "reset-password",
        "add-token",
        "list-tokens",
        "revoke-token",
    ],
    "passkeys": ["list-passkeys", "remove-passkey", "reviewer-keys"],
    "groups": [
        "add-group",
        "list-groups",
        "update-group",
        "remove-group",
        "set-stand-in",
        "list-stand-ins",
        "end-stand-in",
    ],
    "actions": ["list-open", "reassign", "cancel-actions"],
    "records": ["audit", "checkpoint", "list-receipt-keys", "rotate-receipt-key", "withdraw-receipt-key"],
    "delivery": [
        "add-destination",
        "list-destinations",
        "remove-destination",
        "test-destination",
        "personal-services",
        "list-deliveries",
        "list-attempts",
        "resend-delivery",
    ],
    "slack": [
        "slack-manifest",
        "connect-slack",
        "disconnect-slack",
        "show-slack",
        "check-slack",
        "set-slack-channel",
        "remove-slack-channel",
        "unlink-slack",
    ],
    "maintenance": ["backup", "restore", "resume", "move"],
}


@click.group(cls=LazyGroup, package=__name__, modules=_COMMANDS)
def admin() -> None:
    """Manage the server from its own machine.

    These commands open the database itself, so they need the server's settings: ASKONCE_DATA, or
    ASKONCE_DATABASE_URL and ASKONCE_SECRET_KEY. The server may be running or not.
    """
