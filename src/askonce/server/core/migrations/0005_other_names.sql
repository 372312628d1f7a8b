-- What else requests may call a person, such as a CI login: one name on each line.
ALTER TABLE people ADD COLUMN other_names TEXT NOT NULL DEFAULT '';
