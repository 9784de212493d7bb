"""The sink for PostgreSQL. `sink` imports without psycopg."""
