CREATE TABLE results (
    auction BIGINT, bidder BIGINT, price BIGINT, ts BIGINT, item STRING, seller BIGINT, expires BIGINT
) LIKE sink;

INSERT INTO results
SELECT bid.auction, bid.bidder, bid.price, bid.ts, auction.item, auction.seller, auction.expires
FROM bid JOIN auction ON bid.auction = auction.id
WHERE auction.category = 10;
