-- Actions have new stored fields: their controls, conversation and snoozes. An older server would drop them.
SELECT 1;
