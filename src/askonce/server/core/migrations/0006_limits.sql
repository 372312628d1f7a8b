-- The outbox asks whether it is held.
CREATE INDEX admin_log_holds ON admin_log (type) WHERE type IN ('database.held', 'database.resumed');
