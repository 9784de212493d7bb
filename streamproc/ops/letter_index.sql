-- It is made afresh from the topics by each process, so nothing needs to survive a crash.
PRAGMA journal_mode = OFF;

CREATE TABLE letters (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    node TEXT, partition INTEGER, offset INTEGER, time REAL, step TEXT, error_type TEXT, error_message TEXT,
    key TEXT, origin TEXT, attempts INTEGER, manual_retries INTEGER, status TEXT, action TEXT,
    key_digest TEXT,
    -- Where its manual retry stands in the node's input topic. -1 is somewhere behind the checkpoint.
    in_partition INTEGER, in_offset INTEGER
);
CREATE UNIQUE INDEX by_place ON letters (node, partition, offset);
CREATE INDEX by_origin ON letters (origin);
CREATE INDEX by_time ON letters (time);
CREATE INDEX by_status ON letters (status, time);
CREATE INDEX by_error ON letters (status, node, error_type, time);

-- Running counts, so that a page's totals cost the same however many letters there are.
CREATE TABLE tallies (
    status TEXT, node TEXT, error_type TEXT, letters INTEGER, PRIMARY KEY (status, node, error_type)
);
CREATE TRIGGER added AFTER INSERT ON letters BEGIN
    INSERT INTO tallies VALUES (new.status, new.node, new.error_type, 1)
    ON CONFLICT DO UPDATE SET letters = letters + 1;
END;
CREATE TRIGGER moved AFTER UPDATE OF status ON letters BEGIN
    UPDATE tallies SET letters = letters - 1
    WHERE (status, node, error_type) = (old.status, old.node, old.error_type);
    INSERT INTO tallies VALUES (new.status, new.node, new.error_type, 1)
    ON CONFLICT DO UPDATE SET letters = letters + 1;
END;
CREATE TRIGGER removed AFTER DELETE ON letters BEGIN
    UPDATE tallies SET letters = letters - 1
    WHERE (status, node, error_type) = (old.status, old.node, old.error_type);
END;

CREATE TABLE actions (id TEXT PRIMARY KEY, time REAL, entry TEXT);
CREATE INDEX actions_by_time ON actions (time);
