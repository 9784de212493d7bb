"""The faults of the soak's PostgreSQL are real."""

import select

import psycopg

from localservices import PostgresServer


def test_a_frozen_server_answers_no_open_session_until_it_thaws(tmp_path):
    with PostgresServer(tmp_path) as server, psycopg.connect(server.dsn) as session:
        server.freeze()
        session.pgconn.send_query(b"SELECT 1")
        assert select.select([session], [], [], 0.3)[0] == []
        server.thaw()
        assert select.select([session], [], [], 60)[0] == [session]
        assert session.pgconn.get_result().get_value(0, 0) == b"1"
        session.close()
        server.freeze()  # It has to die all the same.
    assert server.pid is None
