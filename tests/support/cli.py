"""Running commands in the test's own process, on every supported click."""

from inspect import signature

from click.testing import CliRunner, Result


def cli_runner(**options):
    """click 8.1 keeps standard error apart only when told, and then leaves it out of a result's `output`."""
    if "mix_stderr" not in signature(CliRunner).parameters:
        return CliRunner(**options)
    return _OldRunner(mix_stderr=False, **options)


class _OldRunner(CliRunner):
    def invoke(self, *arguments, **options):
        result = super().invoke(*arguments, **options)
        result.__class__ = _Result
        return result


class _Result(Result):
    @property
    def output(self):
        return self.stdout + self.stderr
