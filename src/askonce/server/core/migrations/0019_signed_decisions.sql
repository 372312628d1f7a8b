-- Actions and policies have new stored fields: how each answer was given, its signature, and whether it needs
-- one. An older server would drop them.
SELECT 1;
