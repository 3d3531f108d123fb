-- What a consumer has handled.

CREATE TABLE outbox.inbox (
    consumer    text COLLATE "C",
    event_id    text COLLATE "C",
    received_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (consumer, event_id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000);
COMMENT ON TABLE outbox.inbox IS
    'the events that each consumer has handled; kept 30 days, or ten times outbox.retention if longer';
SELECT pg_catalog.pg_extension_config_dump('outbox.inbox', '');

CREATE INDEX inbox_received_at ON outbox.inbox (received_at);
COMMENT ON INDEX outbox.inbox_received_at IS 'outbox_inbox finds expired ids through this';
