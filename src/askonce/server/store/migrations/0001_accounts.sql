CREATE TABLE sources (
    id $key PRIMARY KEY,
    name TEXT NOT NULL,
    folded_name $key NOT NULL UNIQUE,
    policy TEXT NOT NULL,
    sealed_webhook_secret $blob NOT NULL,
    created_at_ms $int NOT NULL
) $strict;

CREATE TABLE people (
    id $key PRIMARY KEY,
    email $key NOT NULL UNIQUE,
    display_name TEXT,
    is_admin $int NOT NULL,
    is_active $int NOT NULL,
    password_hash TEXT,
    created_at_ms $int NOT NULL
) $strict;

-- Everything that proves who a caller is: Source keys, personal tokens, sessions and one-time links.
CREATE TABLE credentials (
    hash $key PRIMARY KEY,
    id $key NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    source_id $key REFERENCES sources (id),
    person_id $key REFERENCES people (id),
    label TEXT NOT NULL,
    created_at_ms $int NOT NULL,
    expires_at_ms $int,
    CHECK ((source_id IS NOT NULL) = (kind IN ('live', 'test')))
) $strict;

-- What admins and operators changed.
CREATE TABLE admin_log (
    id $key PRIMARY KEY,
    created_at_ms $int NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
) $strict;
