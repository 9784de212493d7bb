CREATE TABLE results (
    auction BIGINT, bidder BIGINT, price BIGINT, ts BIGINT, place BIGINT,
    PRIMARY KEY (auction, place) NOT ENFORCED
) WITH ('connector' = 'upsert-kafka', 'key.format' = 'json') LIKE sink;

INSERT INTO results
SELECT * FROM (
    SELECT auction, bidder, price, ts, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, seq) AS place
    FROM bid
)
WHERE place <= 10;
