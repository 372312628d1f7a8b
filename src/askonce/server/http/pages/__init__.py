"""What serves every page by the same rules, and the templates and styles that pages share."""
