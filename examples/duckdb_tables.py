"""Fit on one DuckDB table, and score another into a third.

The rows stream out of the database and back in batches, so the tables may exceed the memory.
"""

import tempfile
from pathlib import Path

import duckdb

import adframe as adf


def create_tables(connection: duckdb.DuckDBPyConnection, row_count: int) -> None:
    """Create `history` and `trips`, in which every 1,000th fare is in cents."""
    connection.execute("""
        CREATE MACRO generate_trips(row_count) AS TABLE
        SELECT range AS trip, 1 + hash(trip) % 2000 / 100 AS km,
               3 + 2 * km + hash(-trip) % 300 / 100 AS fare
        FROM range(row_count)""")
    connection.execute("CREATE TABLE history AS FROM generate_trips(5000)")
    connection.execute(
        """CREATE TABLE trips AS
        SELECT trip, km, if(trip % 1000 = 0, 100 * fare, fare) AS fare FROM generate_trips(?)""",
        [row_count],
    )


def score_trips(connection: duckdb.DuckDBPyConnection) -> None:
    domain = adf.ApplicabilityDomain(knn_k=5).fit(connection.table("history"), id="trip")
    # A connection runs one query at a time, so a second one reads while the first one writes.
    with connection.cursor() as read_connection:
        reader = domain.annotate(read_connection.table("trips"))
        connection.from_arrow(reader).create("scored_trips")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        duckdb.connect(Path(directory, "trips.duckdb")) as connection,
    ):
        create_tables(connection, row_count=100_000)
        score_trips(connection)
        print(connection.sql("SELECT ad_status, count(*) FROM scored_trips GROUP BY 1 ORDER BY 1"))
