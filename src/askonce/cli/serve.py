"""`askonce serve`."""

import asyncio
from contextlib import closing, suppress

import click


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", default=8642, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one."
)
@click.option(
    "--workers", default=1, show_default=True, type=click.IntRange(1), help="Processes on this port."
)
@click.option(
    "--no-welcome",
    is_flag=True,
    help="Print no setup link and make no first Source, for where the output is kept as a log.",
)
def serve(host: str, port: int, workers: int, no_welcome: bool) -> None:
    """Run the server.

    Settings come from the environment: ASKONCE_DATA, ASKONCE_DATABASE_URL, ASKONCE_SECRET_KEY,
    ASKONCE_PUBLIC_URL, ASKONCE_CALLBACK_ALLOW, and the others in docs/reference/settings.md.
    """
    # Imported here so that `askonce --help` does not load the server.
    from askonce.server import process
    from askonce.server.app import open_service, require_fit_to_serve
    from askonce.server.core import admin_log
    from askonce.server.core.settings import Settings, SetupError
    from askonce.server.features.sources.welcome import welcome

    try:
        listener, address = process.listen(host, port)
        settings = Settings.load(listening_at=address)
        with closing(open_service(settings)) as service:
            require_fit_to_serve(service)
            is_held = service.database.read(admin_log.is_held)
            greeting = "" if no_welcome else asyncio.run(welcome(service))
    except SetupError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"askonce is listening on {address} ({service.engine})")
    if is_held:
        click.echo("This database was restored. Nothing is sent until you run `askonce admin resume`.")
    if greeting:
        click.echo(greeting)
    with suppress(KeyboardInterrupt):
        process.serve(listener, settings, workers)
