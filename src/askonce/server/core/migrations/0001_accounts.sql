CREATE TABLE sources (
    id $key PRIMARY KEY,
    name TEXT NOT NULL,
    folded_name $key NOT NULL UNIQUE,
    policy TEXT NOT NULL,
    created_at_ms $int NOT NULL
) $strict;

-- A Source's newest secret never expires. The ones that it replaced sign beside it for a while.
CREATE TABLE webhook_secrets (
    id $key PRIMARY KEY,
    source_id $key NOT NULL REFERENCES sources (id),
    sealed_secret $blob NOT NULL,
    created_at_ms $int NOT NULL,
    expires_at_ms $int
) $strict;

CREATE INDEX webhook_secrets_by_source ON webhook_secrets (source_id);

CREATE TABLE people (
    id $key PRIMARY KEY,
    email $key NOT NULL UNIQUE,
    display_name TEXT,
    is_admin $int NOT NULL,
    is_active $int NOT NULL,
    password_hash TEXT,
    oidc_issuer $key,
    oidc_subject $key,
    created_at_ms $int NOT NULL,
    signed_in_at_ms $int,
    UNIQUE (oidc_issuer, oidc_subject)
) $strict;

-- Everything that proves who a caller is: Source keys, personal tokens, sessions and one-time links.
CREATE TABLE credentials (
    hash $key PRIMARY KEY,
    id $key NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    source_id $key REFERENCES sources (id),
    person_id $key REFERENCES people (id),
    -- The admin who made a link or a token for someone else, and so has seen it.
    issuer_id $key,
    label TEXT NOT NULL,
    last_four TEXT NOT NULL,
    created_at_ms $int NOT NULL,
    expires_at_ms $int,
    CHECK ((source_id IS NOT NULL) = (kind IN ('live', 'test'))),
    CHECK ((person_id IS NOT NULL) = (kind IN ('token', 'session', 'invite')))
) $strict;

CREATE INDEX credentials_by_source ON credentials (source_id);
CREATE INDEX credentials_by_person ON credentials (person_id);
CREATE INDEX credentials_by_expiry ON credentials (expires_at_ms);

-- Password guesses that have failed, or are being checked. A name is a keyed hash, never an address.
CREATE TABLE guesses (
    name $key PRIMARY KEY,
    spent $int NOT NULL,
    expires_at_ms $int NOT NULL
) $strict;

CREATE INDEX guesses_by_expiry ON guesses (expires_at_ms);

-- What admins and operators changed.
CREATE TABLE admin_log (
    id $key PRIMARY KEY,
    created_at_ms $int NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
) $strict;
