-- Subjects that were queued together. A delivery can have a bundle as its subject, and so stand for many.
CREATE TABLE bundles (
    id $key NOT NULL,
    place $int NOT NULL,
    member_id $key NOT NULL,
    PRIMARY KEY (id, place)
) $narrow;
CREATE INDEX bundles_by_member ON bundles (member_id);

-- If the subject is a bundle: a bit for each of its places that this row stands for.
ALTER TABLE deliveries ADD COLUMN places $int;
