CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts BIGINT, extra STRING) LIKE sink;

INSERT INTO results SELECT auction, bidder, price, ts, extra FROM bid;
