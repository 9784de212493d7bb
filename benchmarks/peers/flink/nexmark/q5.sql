CREATE TABLE results (auction BIGINT, bids BIGINT, until_ms BIGINT) LIKE sink;

CREATE VIEW counts AS
SELECT auction, COUNT(*) AS bids, window_start, window_end
FROM HOP(TABLE bid, DESCRIPTOR(happened), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
GROUP BY auction, window_start, window_end;

INSERT INTO results
SELECT counts.auction, counts.bids, 1000 * UNIX_TIMESTAMP(CAST(counts.window_end AS STRING))
FROM counts JOIN (
    SELECT MAX(bids) AS bids, window_start, window_end FROM counts GROUP BY window_start, window_end
) AS most
ON counts.window_start = most.window_start AND counts.window_end = most.window_end AND counts.bids = most.bids;
