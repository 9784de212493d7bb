CREATE TABLE results (
    auction BIGINT, day_ms BIGINT, bids BIGINT, low BIGINT, middle BIGINT, high BIGINT,
    least BIGINT, most BIGINT, average BIGINT, total BIGINT,
    PRIMARY KEY (auction, day_ms) NOT ENFORCED
) WITH ('connector' = 'upsert-kafka', 'key.format' = 'json') LIKE sink;

INSERT INTO results
SELECT auction, day_ms, COUNT(*),
    COUNT(*) FILTER (WHERE price < 10000),
    COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000),
    COUNT(*) FILTER (WHERE price >= 1000000),
    MIN(price), MAX(price), SUM(price) / COUNT(*), SUM(price)
FROM (SELECT auction, price, ts - MOD(ts, 86400000) AS day_ms FROM bid)
GROUP BY auction, day_ms;
