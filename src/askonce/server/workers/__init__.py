"""Background work. Every server runs every worker; the database keeps them from doing anything twice."""
