"""`askonce completion`: the script that teaches a shell our commands, options and Action ids."""

import click
from click.shell_completion import shell_complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, /, shell: str) -> None:
    """Print the shell completion script.

    \b
    bash:  eval "$(askonce completion bash)"    in ~/.bashrc
    zsh:   eval "$(askonce completion zsh)"     in ~/.zshrc
    fish:  askonce completion fish | source     in ~/.config/fish/config.fish
    """
    ctx.exit(shell_complete(ctx.find_root().command, {}, "askonce", "_ASKONCE_COMPLETE", f"{shell}_source"))
