-- An account is a Source in one environment, and its usage is the sum of its rows.
CREATE TABLE usage (
    account $key NOT NULL,
    writer $key NOT NULL,
    open_actions $int NOT NULL,
    stored_bytes $int NOT NULL,
    PRIMARY KEY (account, writer)
) $strict;

-- The bytes that an account gets back when a record is deleted, or at a time.
CREATE TABLE footprints (
    owner_id $key PRIMARY KEY,
    account $key NOT NULL,
    stored_bytes $int NOT NULL,
    expires_at_ms $int
) $narrow;

CREATE INDEX footprints_by_expiry ON footprints (expires_at_ms) WHERE expires_at_ms IS NOT NULL;

INSERT INTO footprints (owner_id, account, stored_bytes)
SELECT id, source_id || '/' || environment, 800 + length(state) + length(content)
    + (SELECT coalesce(sum(150 + length(event)), 0) FROM events WHERE action_id = actions.id)
    + (SELECT coalesce(sum(length(past.content)), 0) FROM past_contents AS past WHERE action_id = actions.id)
    + (SELECT coalesce(sum(length(body)), 0) FROM parts WHERE parts.owner_id = actions.id)
FROM actions;

INSERT INTO usage
SELECT account, '', sum(CASE status WHEN 'open' THEN 1 ELSE 0 END), sum(stored_bytes)
FROM actions JOIN footprints ON owner_id = id GROUP BY account;
