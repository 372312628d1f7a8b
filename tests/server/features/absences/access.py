BODIES = {
    "PUT */stand-in": {"stand_in": "a@example.com", "ends_at": "2030-01-01T00:00:00Z"},
    "POST */away": {"end": "yes"},
}
