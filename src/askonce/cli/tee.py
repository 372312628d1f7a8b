"""Passing a command's output through, and keeping the end of it. POSIX only."""

import os
import select
import subprocess
from collections.abc import Sequence

from askonce.protocol.watches import OUTPUT_BYTES

#: More than a pipe holds, so that one read empties it.
_READ_BYTES = 1024 * 1024


class Tee:
    """Give the command `outputs`, run `copy` on a thread meanwhile, and call `finish` once it has ended."""

    def __init__(self, captured: Sequence[int]) -> None:
        self.tail = b""
        #: Why some of the output did not reach its place.
        self.fault: OSError | None = None
        #: For each of our own descriptors, what the command gets in its place.
        self.outputs: dict[int, int] = {}
        self._targets: dict[int, int] = {}
        for target in captured:
            if target == 2 and 1 in self.outputs and os.path.sameopenfile(1, 2):
                self.outputs[2] = self.outputs[1]  # One pipe keeps the order of the two.
            else:
                source, self.outputs[target] = os.pipe()
                self._targets[source] = target
        self._ended, self._say_ended = os.pipe()

    def copy(self) -> None:
        while self._ended not in (ready := select.select([*self._targets, self._ended], [], [])[0]):
            for source in ready:
                self._pass_on(source)
        for _ in range(2):  # What is left, and then the end of each.
            for source in select.select(list(self._targets), [], [], 0)[0]:
                self._pass_on(source)
        # A daemon that the command has left behind would be killed by writing to a pipe that nobody reads.
        for source, target in self._targets.items():
            subprocess.Popen(
                ["/bin/sh", "-c", "exec cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL
            )

    def finish(self) -> None:
        for pipe in [*set(self.outputs.values()), self._say_ended]:
            os.close(pipe)

    def _pass_on(self, source: int) -> None:
        read = os.read(source, _READ_BYTES)
        self.tail = (self.tail + read)[-2 * OUTPUT_BYTES :]
        try:
            _write_all(self._targets[source], read)
        except BrokenPipeError:  # As after `| head`. The command finds out as it would have without us.
            read = b""
        except OSError as error:
            self.fault, read = error, b""
        if not read:
            os.close(source)
            del self._targets[source]


def _write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])
