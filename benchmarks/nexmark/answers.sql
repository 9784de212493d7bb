-- A view for each query, over the tables `event` and `side`. Its columns are the fields of the query's outputs.
CREATE MACRO floored(ms, size) AS ms // size * size;

CREATE VIEW person AS SELECT * FROM event WHERE type = 'person';
CREATE VIEW auction AS SELECT * FROM event WHERE type = 'auction';
CREATE VIEW bid AS
SELECT *,
    rowid // getvariable('lines_a_second') * 1000 AS read_ms,
    floored(ts, 86400000) AS day_ms,
    strftime(make_timestamp(ts * 1000), '%H:%M') AS minute,
    CASE WHEN price < 10000 THEN 'low' WHEN price < 1000000 THEN 'middle' ELSE 'high' END AS band
FROM event WHERE type = 'bid';

CREATE VIEW winner AS
SELECT bid.auction, auction.seller, auction.category, auction.expires, bid.bidder, bid.price, bid.ts
FROM auction JOIN bid ON bid.auction = auction.id AND bid.ts BETWEEN auction.ts AND auction.expires
QUALIFY row_number() OVER (PARTITION BY auction.id ORDER BY bid.price DESC, bid.seq) = 1;

CREATE VIEW q0 AS SELECT auction, bidder, price, ts, extra FROM bid;

CREATE VIEW q1 AS SELECT auction, bidder, 908 * price AS milli_euros, ts, extra FROM bid;

CREATE VIEW q2 AS SELECT auction, price FROM bid WHERE mod(auction, 123) = 0;

CREATE VIEW q3 AS
SELECT person.name, person.city, person.state, auction.id AS auction
FROM auction JOIN person ON auction.seller = person.id
WHERE auction.category = 10 AND person.state IN ('OR', 'ID', 'CA');

CREATE VIEW q4 AS SELECT category, sum(price) // count(price) AS average FROM winner GROUP BY category;

CREATE VIEW q5 AS
WITH counts AS (
    SELECT auction, count(*) AS bids, floored(ts, 2000) + ahead AS until_ms
    FROM bid CROSS JOIN (VALUES (2000), (4000), (6000), (8000), (10000)) AS hops (ahead)
    GROUP BY auction, until_ms
)
SELECT * FROM counts QUALIFY rank() OVER (PARTITION BY until_ms ORDER BY bids DESC) = 1;

CREATE VIEW q6 AS
SELECT seller, auction, list_sum(prices) // len(prices) AS average FROM (
    SELECT seller, auction,
        list(price) OVER (PARTITION BY seller ORDER BY expires, auction ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS prices
    FROM winner
);

CREATE VIEW q7 AS
SELECT auction, bidder, price, ts, extra FROM bid
QUALIFY rank() OVER (PARTITION BY floored(ts, 10000) ORDER BY price DESC) = 1;

CREATE VIEW q8 AS
SELECT DISTINCT person.id AS person, person.name, floored(person.ts, 10000) AS since_ms
FROM person JOIN auction ON auction.seller = person.id AND floored(auction.ts, 10000) = floored(person.ts, 10000);

CREATE VIEW q9 AS SELECT * FROM winner;

CREATE VIEW q10 AS
SELECT strftime(make_timestamp(ts * 1000), '%Y-%m-%d') AS date, minute, auction, bidder, price, ts, extra FROM bid;

CREATE VIEW q11 AS
WITH openings AS (
    SELECT bidder, ts FROM bid
    QUALIFY coalesce(ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) >= 10000, true)
)
SELECT bid.bidder, count(*) AS bids, openings.ts AS since_ms, max(bid.ts) + 10000 AS until_ms
FROM bid ASOF JOIN openings ON bid.bidder = openings.bidder AND bid.ts >= openings.ts
GROUP BY bid.bidder, openings.ts;

CREATE VIEW q12 AS SELECT bidder, count(*) AS bids, floored(read_ms, 10000) AS since_ms FROM bid GROUP BY ALL;

CREATE VIEW q13 AS SELECT auction, bidder, price, ts, note FROM bid JOIN side ON side.key = mod(bid.auction, 10000);

CREATE VIEW q14 AS
SELECT auction, bidder, 908 * price AS milli_euros,
    CASE
        WHEN minute BETWEEN '08:00' AND '18:59' THEN 'dayTime'
        WHEN minute < '07:00' OR minute >= '20:00' THEN 'nightTime'
        ELSE 'otherTime'
    END AS time_of_day,
    ts, extra, len(regexp_extract_all(extra, 'c')) AS letters_c
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

CREATE MACRO activity(grouping_column) AS TABLE
SELECT CASE grouping_column WHEN 'channel' THEN channel END AS channel, day_ms, max(minute) AS minute,
    count(*) AS bids,
    count(*) FILTER (band = 'low') AS low_bids,
    count(*) FILTER (band = 'middle') AS middle_bids,
    count(*) FILTER (band = 'high') AS high_bids,
    count(DISTINCT bidder) AS bidders,
    count(DISTINCT bidder) FILTER (band = 'low') AS low_bidders,
    count(DISTINCT bidder) FILTER (band = 'middle') AS middle_bidders,
    count(DISTINCT bidder) FILTER (band = 'high') AS high_bidders,
    count(DISTINCT auction) AS auctions,
    count(DISTINCT auction) FILTER (band = 'low') AS low_auctions,
    count(DISTINCT auction) FILTER (band = 'middle') AS middle_auctions,
    count(DISTINCT auction) FILTER (band = 'high') AS high_auctions
FROM bid GROUP BY 1, 2;

CREATE VIEW q15 AS SELECT * EXCLUDE (channel, minute) FROM activity('none');

CREATE VIEW q16 AS SELECT * FROM activity('channel');

CREATE VIEW q17 AS
SELECT auction, day_ms, count(*) AS bids,
    count(*) FILTER (band = 'low') AS low,
    count(*) FILTER (band = 'middle') AS middle,
    count(*) FILTER (band = 'high') AS high,
    min(price) AS least, max(price) AS most, sum(price) // count(*) AS average, sum(price) AS total
FROM bid GROUP BY auction, day_ms;

CREATE VIEW q18 AS
SELECT auction, bidder, arg_max(price, seq) AS price, max(ts) AS ts FROM bid GROUP BY auction, bidder;

CREATE VIEW q19 AS
SELECT * FROM (
    SELECT auction, bidder, price, ts, row_number() OVER (PARTITION BY auction ORDER BY price DESC, seq) AS place
    FROM bid
)
WHERE place <= 10;

CREATE VIEW q20 AS
SELECT bid.auction, bid.bidder, bid.price, bid.ts, auction.item, auction.seller, auction.expires
FROM bid JOIN auction ON bid.auction = auction.id
WHERE auction.category = 10;

CREATE VIEW q21 AS
SELECT auction, bidder, price, channel,
    CASE lower(channel)
        WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
        ELSE regexp_extract(url, '[?&]channel_id=([^&]*)', 1)
    END AS channel_id
FROM bid WHERE channel_id <> '';

CREATE VIEW q22 AS
SELECT auction, bidder, price, channel,
    split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
FROM bid;
