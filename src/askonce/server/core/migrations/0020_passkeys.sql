CREATE TABLE passkeys (
    id $key PRIMARY KEY,
    person_id $key NOT NULL REFERENCES people (id),
    -- The authenticator's own name for it, in base64url.
    credential_id $key NOT NULL UNIQUE,
    -- The host name for which it was made. Browsers offer it nowhere else.
    rp_id TEXT NOT NULL,
    -- A COSE key, as the authenticator gave it.
    public_key $blob NOT NULL,
    name TEXT NOT NULL,
    is_synced $int NOT NULL,
    sign_count $int NOT NULL,
    -- How its owner had proved who they were: password, passkey, sso, invite or reset.
    added_after TEXT NOT NULL,
    created_at_ms $int NOT NULL,
    used_at_ms $int
) $strict;
CREATE INDEX passkeys_by_person ON passkeys (person_id);

-- Challenges that have been answered, until they would have expired anyway.
CREATE TABLE spent_challenges (challenge $key PRIMARY KEY, expires_at_ms $int NOT NULL) $strict;

-- Changes to the ways into an account, which its owner must hear of.
CREATE TABLE account_notices (
    id $key PRIMARY KEY,
    person_id $key NOT NULL REFERENCES people (id),
    text TEXT NOT NULL,
    created_at_ms $int NOT NULL
) $strict;
CREATE INDEX account_notices_by_person ON account_notices (person_id);
