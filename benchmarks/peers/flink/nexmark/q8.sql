CREATE TABLE results (person BIGINT, name STRING, since_ms BIGINT) LIKE sink;

INSERT INTO results
SELECT newcomer.id, newcomer.name, newcomer.ts - MOD(newcomer.ts, 10000)
FROM (
    SELECT id, name, ts, window_start, window_end FROM TUMBLE(TABLE person, DESCRIPTOR(happened), INTERVAL '10' SECOND)
) AS newcomer JOIN (
    SELECT seller, window_start, window_end
    FROM TUMBLE(TABLE auction, DESCRIPTOR(happened), INTERVAL '10' SECOND)
    GROUP BY seller, window_start, window_end
) AS selling
ON newcomer.id = selling.seller
AND newcomer.window_start = selling.window_start AND newcomer.window_end = selling.window_end;
