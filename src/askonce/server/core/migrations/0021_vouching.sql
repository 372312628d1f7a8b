-- What the sign-in provider last said of a person. The first is null while the provider has no say over them,
-- and 0 once its word has lapsed, so that no clock that goes back can revive it.
ALTER TABLE people ADD COLUMN vouched_until_ms $int;
ALTER TABLE people ADD COLUMN is_disowned $int NOT NULL DEFAULT 0;
-- The values of the groups claim, one on each line.
ALTER TABLE people ADD COLUMN claim_values TEXT NOT NULL DEFAULT '';
ALTER TABLE people ADD COLUMN sealed_refresh_token $blob;
ALTER TABLE people ADD COLUMN recheck_at_ms $int;

-- The value of that claim whose holders are the group's members.
ALTER TABLE reviewer_groups ADD COLUMN follows TEXT;

ALTER TABLE credentials ADD COLUMN used_at_ms $int;
-- `current`, `expiring` or `expired`.
ALTER TABLE credentials ADD COLUMN state TEXT NOT NULL DEFAULT 'current';
ALTER TABLE credentials ADD COLUMN is_replaced $int NOT NULL DEFAULT 0;
UPDATE credentials SET is_replaced = 1 WHERE source_id IS NOT NULL AND expires_at_ms IS NOT NULL;
CREATE INDEX credentials_expiring ON credentials (state) WHERE state = 'expiring';
