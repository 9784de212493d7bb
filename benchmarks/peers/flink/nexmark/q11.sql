CREATE TABLE results (bidder BIGINT, bids BIGINT, since_ms BIGINT, until_ms BIGINT) LIKE sink;

-- Flink joins two bids that are exactly the gap apart, so its gap is a millisecond less.
INSERT INTO results
SELECT bidder, COUNT(*), MIN(ts), MAX(ts) + 10000
FROM bid
GROUP BY bidder, SESSION(happened, INTERVAL '9.999' SECOND);
