-- What comes before each query. The benchmark fills in the names that begin with a dollar sign.
CREATE TABLE events (
    `type` STRING, seq BIGINT, ts BIGINT, extra STRING, id BIGINT,
    name STRING, email STRING, card STRING, city STRING, state STRING,
    item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, expires BIGINT, seller BIGINT, category BIGINT,
    auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    happened AS TO_TIMESTAMP_LTZ(ts, 3),
    WATERMARK FOR happened AS happened - INTERVAL '$disorder' SECOND
) WITH (
    'connector' = 'kafka',
    'topic' = '$source',
    'properties.bootstrap.servers' = '$brokers',
    'properties.group.id' = '$name',
    'properties.isolation.level' = 'read_committed',
    'properties.enable.metrics.push' = 'false',
    'scan.startup.mode' = 'earliest-offset',
    'scan.bounded.mode' = 'latest-offset',
    'format' = 'json'
);

CREATE VIEW person AS SELECT * FROM events WHERE `type` = 'person';
CREATE VIEW auction AS SELECT * FROM events WHERE `type` = 'auction';
CREATE VIEW bid AS SELECT * FROM events WHERE `type` = 'bid';

-- Each query's table takes its options from this one.
CREATE TABLE sink WITH (
    'connector' = 'kafka',
    'topic' = '$target',
    'properties.bootstrap.servers' = '$brokers',
    'properties.transaction.timeout.ms' = '600000',
    'properties.batch.size' = '200000',
    'properties.linger.ms' = '50',
    'properties.enable.metrics.push' = 'false',
    'sink.delivery-guarantee' = 'exactly-once',
    'sink.transactional-id-prefix' = '$name',
    'value.format' = 'json'
);
