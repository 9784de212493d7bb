CREATE TABLE results (
    auction BIGINT, seller BIGINT, category BIGINT, expires BIGINT, bidder BIGINT, price BIGINT, ts BIGINT,
    PRIMARY KEY (auction) NOT ENFORCED
) WITH ('connector' = 'upsert-kafka', 'key.format' = 'json') LIKE sink;

-- Flink runs this join faster than one over an interval of event time.
INSERT INTO results
SELECT id, seller, category, expires, bidder, price, ts FROM (
    SELECT auction.id, auction.seller, auction.category, auction.expires, bid.bidder, bid.price, bid.ts,
        ROW_NUMBER() OVER (PARTITION BY auction.id ORDER BY bid.price DESC, bid.seq) AS place
    FROM auction JOIN bid ON auction.id = bid.auction AND bid.ts BETWEEN auction.ts AND auction.expires
)
WHERE place = 1;
