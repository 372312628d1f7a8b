CREATE TABLE attachments (
    id $key PRIMARY KEY,
    source_id $key NOT NULL REFERENCES sources (id),
    environment TEXT NOT NULL,
    -- Its Source, environment, digest and size. NULL once it has been given up, and is left to the purge.
    name $key UNIQUE,
    size $int NOT NULL,
    received $int NOT NULL,
    line_breaks $int NOT NULL,
    is_verified $int NOT NULL,
    -- When the purge next looks whether any Action shows it.
    check_at_ms $int NOT NULL
) $strict;
CREATE INDEX attachments_by_check ON attachments (check_at_ms);

-- Rows are never changed.
CREATE TABLE attachment_chunks (
    attachment_id $key NOT NULL REFERENCES attachments (id),
    number $int NOT NULL,
    line_breaks_before $int NOT NULL,
    body $blob NOT NULL,
    PRIMARY KEY (attachment_id, number)
) $strict;

-- What each Action shows, or showed in an earlier version.
CREATE TABLE shown_attachments (
    action_id $key NOT NULL,
    digest $key NOT NULL,
    attachment_id $key NOT NULL REFERENCES attachments (id),
    PRIMARY KEY (action_id, digest)
) $strict;
CREATE INDEX shown_attachments_by_attachment ON shown_attachments (attachment_id);
