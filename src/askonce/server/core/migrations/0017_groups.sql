-- A row lets a group exist with no members. Who is in it is on each person, one group on each line, since
-- every request reads that with the person.
CREATE TABLE reviewer_groups (name $key PRIMARY KEY) $strict;
ALTER TABLE people ADD COLUMN group_names TEXT NOT NULL DEFAULT '';
ALTER TABLE people ADD COLUMN is_auditor $int NOT NULL DEFAULT 0;

CREATE TABLE absences (
    person_id $key PRIMARY KEY REFERENCES people (id),
    stand_in_id $key NOT NULL REFERENCES people (id),
    from_ms $int NOT NULL,
    until_ms $int NOT NULL,
    -- Whether the stand-in has been told of the questions that were open when it began.
    is_handed_over $int NOT NULL
) $strict;
CREATE INDEX absences_by_stand_in ON absences (stand_in_id);
