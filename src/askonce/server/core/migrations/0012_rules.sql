ALTER TABLE sources ADD COLUMN rules_version $int NOT NULL DEFAULT 0;
ALTER TABLE sources ADD COLUMN rules_digest TEXT NOT NULL DEFAULT '';

-- Every version of every Source's rules, for good.
CREATE TABLE rulebooks (
    source_id $key NOT NULL REFERENCES sources (id),
    version $int NOT NULL,
    set_by TEXT NOT NULL,
    created_at_ms $int NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (source_id, version)
) $strict;

-- The approvals that count against a rule's limit, or were made under a grant, for as long as that matters.
CREATE TABLE rule_uses (
    name $key NOT NULL,
    expires_at_ms $int NOT NULL,
    action_id $key NOT NULL,
    PRIMARY KEY (name, expires_at_ms, action_id)
) $strict;
CREATE INDEX rule_uses_by_expiry ON rule_uses (expires_at_ms);

CREATE TABLE grants (
    id $key PRIMARY KEY,
    source_id $key NOT NULL,
    expires_at_ms $int NOT NULL,
    state TEXT NOT NULL
) $strict;
CREATE INDEX grants_by_source ON grants (source_id, expires_at_ms);
