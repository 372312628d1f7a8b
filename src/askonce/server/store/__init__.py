"""SQL by topic, written once for both engines. Each function takes the connection that it runs on."""
