"""Several PostgreSQL statements in one round trip, on libpq's pipeline mode.

psycopg's cursors give up the GIL several times for each statement. Beside a busy event loop, getting it back
costs more than the statement does, and the database sits idle meanwhile.
"""

from collections.abc import Generator, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from askonce.db.connection import Row


class Pipeline:
    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        #: Keep each statement's plan in the session, under a name.
        self.prepares = False
        self._driver = driver
        self._libpq = driver.pgconn
        self._adapter = Transformer(driver)
        self._prepared: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._queued: list[tuple[Any, tuple[Any, ...], list[Row]]] = []

    @property
    def is_idle(self) -> bool:
        """Nothing is queued, and no transaction is open."""
        return not self._queued and self._libpq.transaction_status == TransactionStatus.IDLE

    def add(self, sql: bytes, values: Sequence[object] = ()) -> list[Row]:
        """Queue a statement. The list that is returned gets its rows at the next `flush`."""
        parameters = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        types, formats = self._adapter.types or (), self._adapter.formats
        rows: list[Row] = []
        if not self.prepares:
            self._queued.append((self._libpq.send_query_params, (sql, parameters, types, formats), rows))
            return rows
        if (name := self._prepared.get((sql, types))) is None:
            name = b"askonce_%d" % len(self._prepared)
            _raise_if_failed(self._libpq.prepare(name, sql, types))
            self._prepared[sql, types] = name
        self._queued.append((self._libpq.send_query_prepared, (name, parameters, formats), rows))
        return rows

    def flush(self) -> None:
        """Run what is queued, in order. The first statement that fails stops the rest, and raises."""
        queued, self._queued = self._queued, []
        if not queued:
            return
        try:
            self._libpq.enter_pipeline_mode()
            for send, arguments, _ in queued:
                send(*arguments, result_format=Format.BINARY)
            self._libpq.pipeline_sync()
            results = self._driver.wait(self._results())
            self._libpq.exit_pipeline_mode()
        except BaseException:
            self._driver.close()  # Answers are still on their way, and would be taken for later ones.
            raise
        for result in results:  # If the commit at the end is refused, there is one more than was queued.
            _raise_if_failed(result)
        for (_, _, rows), result in zip(queued, results, strict=True):
            if result.ntuples:
                self._adapter.set_pgresult(result)
                rows += self._adapter.load_rows(0, result.ntuples, tuple)

    def _results(self) -> Generator[Wait, Any, list[PGresult]]:
        results: list[PGresult] = []
        while True:
            while (unsent := self._libpq.flush()) or self._libpq.is_busy():
                yield Wait.RW if unsent else Wait.R
                self._libpq.consume_input()
            if (result := self._libpq.get_result()) is None:  # The end of one statement's results.
                if self._driver.closed:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return results
            else:
                results.append(result)


def _raise_if_failed(result: PGresult) -> None:
    if result.status == ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
