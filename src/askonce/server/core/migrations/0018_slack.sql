-- On the Source's own row, which every write has read anyway. Empty for a Source that does not post.
ALTER TABLE sources ADD COLUMN slack_channel TEXT NOT NULL DEFAULT '';
ALTER TABLE sources ADD COLUMN slack_channel_name TEXT NOT NULL DEFAULT '';
-- The policy under which its messages were last queued.
ALTER TABLE sources ADD COLUMN slack_policy TEXT NOT NULL DEFAULT '';

-- At most one row.
CREATE TABLE slack_app (
    team_id $key PRIMARY KEY,
    team_name TEXT NOT NULL,
    bot_id TEXT NOT NULL,
    sealed_bot_token $blob NOT NULL,
    sealed_app_token $blob NOT NULL
) $strict;

-- The processes that listen for clicks. Each renews its own row.
CREATE TABLE slack_listeners (
    id $key PRIMARY KEY,
    until_ms $int NOT NULL,
    -- NULL while it is connected.
    problem TEXT
) $strict;

CREATE TABLE slack_codes (
    person_id $key PRIMARY KEY REFERENCES people (id),
    code_hash $key NOT NULL UNIQUE,
    -- The session that asked for it.
    session_hash $key NOT NULL REFERENCES credentials (secret_hash) ON DELETE CASCADE,
    expires_at_ms $int NOT NULL
) $strict;

-- A link holds one of its person's tokens, whose secret nobody has, and ends with it.
CREATE TABLE slack_links (
    person_id $key PRIMARY KEY REFERENCES people (id),
    member_id $key NOT NULL UNIQUE,
    member_name TEXT NOT NULL,
    token_hash $key NOT NULL UNIQUE REFERENCES credentials (secret_hash) ON DELETE CASCADE,
    created_at_ms $int NOT NULL
) $strict;

CREATE TABLE slack_messages (
    action_id $key NOT NULL,
    channel $key NOT NULL,
    source_id $key NOT NULL,
    queued_at_ms $int NOT NULL,
    -- Since when a post may have arrived that Slack has not confirmed.
    in_doubt_since_ms $int,
    -- Slack's id for the message. NULL until it is known to be posted.
    ts TEXT,
    -- A digest of what it shows. Empty while that is not known.
    shown TEXT NOT NULL,
    PRIMARY KEY (action_id, channel)
) $strict;
CREATE INDEX slack_messages_by_source ON slack_messages (source_id, action_id);
