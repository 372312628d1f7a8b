"""Work on a whole database: backup, restore and the move to PostgreSQL, all made of one verified copy."""
