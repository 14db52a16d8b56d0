"""What a run has learnt about its endpoint: the preflight and the outages."""

from sqlalchemy import Connection, delete, insert, select

from rollboard.storage import schema
from rollboard.storage.database import Row


def put_preflight(connection: Connection, run: int, report: Row | None) -> None:
    """Replace a run's preflight report. None removes it."""
    connection.execute(delete(schema.preflights).where(schema.preflights.c.run == run))
    if report is not None:
        connection.execute(insert(schema.preflights).values(run=run, report=report))


def preflight(connection: Connection, run: int) -> Row | None:
    columns = schema.preflights.c
    report: Row | None = connection.scalar(select(columns.report).where(columns.run == run))
    return report


def put_outage(connection: Connection, run: int, attempt: int, outage: Row) -> None:
    """Store an outage, or replace the one of this attempt that has the same number."""
    values = {"run": run, "attempt": attempt, "number": outage["number"], "outage": outage}
    connection.execute(insert(schema.outages).prefix_with("OR REPLACE").values(values))


def outages(connection: Connection, run: int) -> list[Row]:
    columns = schema.outages.c
    query = select(columns.outage).where(columns.run == run).order_by(columns.attempt, columns.number)
    return list(connection.scalars(query))
