CREATE TABLE unsealed (
    id $key PRIMARY KEY,
    signature TEXT NOT NULL,
    earliest_ms $int NOT NULL,
    latest_ms $int NOT NULL,
    are_retirements $int NOT NULL,
    links TEXT NOT NULL
) $strict;

-- The audit chain, for good. `signature` tells the next sealer that the block is as this one left it.
CREATE TABLE chain (
    number $int PRIMARY KEY,
    latest_so_far_ms $int NOT NULL,
    signature TEXT NOT NULL,
    block TEXT NOT NULL,
    links TEXT NOT NULL
) $strict;
CREATE INDEX chain_by_time ON chain (latest_so_far_ms, number);

-- Where checkpoints go, and the last that went to each place.
CREATE TABLE checkpoint_places (
    place $key PRIMARY KEY,
    number $int NOT NULL,
    told_at_ms $int NOT NULL
) $strict;
INSERT INTO checkpoint_places VALUES ('log', -1, 0);
