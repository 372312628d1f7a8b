ALTER TABLE deliveries ADD COLUMN is_leased $int NOT NULL DEFAULT 0;
-- How many attempts came before the latest resend, from which the delays start again.
ALTER TABLE deliveries ADD COLUMN resent_after $int NOT NULL DEFAULT 0;

-- Each attempt that has ended. Rows are never changed, and go only with their delivery.
CREATE TABLE delivery_attempts (
    delivery_id $key NOT NULL REFERENCES deliveries (id) ON DELETE CASCADE,
    number $int NOT NULL,
    ended_at_ms $int NOT NULL,
    status TEXT NOT NULL,
    detail TEXT,
    -- For a message to people: the subject's title at the time, and what the message said of that subject.
    title TEXT,
    text TEXT,
    PRIMARY KEY (delivery_id, number)
) $strict;
