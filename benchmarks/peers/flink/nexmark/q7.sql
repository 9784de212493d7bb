CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts BIGINT, extra STRING) LIKE sink;

-- A join, because a window's top-N cannot keep ties.
INSERT INTO results
SELECT bid.auction, bid.bidder, bid.price, bid.ts, bid.extra
FROM bid JOIN (
    SELECT MAX(price) AS price, window_time
    FROM TUMBLE(TABLE bid, DESCRIPTOR(happened), INTERVAL '10' SECOND)
    GROUP BY window_start, window_end, window_time
) AS highest
ON bid.price = highest.price
AND bid.happened BETWEEN highest.window_time - INTERVAL '9.999' SECOND AND highest.window_time;
