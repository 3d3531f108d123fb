-- What became of past events. Rows expire with their events.

-- A row holds what the relay recorded in one save, for one block of numbers. The three arrays have
-- an element for each subscriber.
CREATE TABLE outbox.acknowledgement (
    first       bigint,
    saved_at    timestamptz,
    last        bigint NOT NULL,
    subscribers bigint[] NOT NULL,
    times       timestamptz[] NOT NULL,
    numbers     int8multirange[] NOT NULL,
    PRIMARY KEY (first, saved_at)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
ALTER TABLE outbox.acknowledgement ALTER subscribers SET STORAGE EXTERNAL, ALTER times SET STORAGE EXTERNAL,
    ALTER numbers SET STORAGE EXTERNAL;
COMMENT ON TABLE outbox.acknowledgement IS 'internal: which events each subscriber acknowledged, and when';
SELECT pg_extension_config_dump('outbox.acknowledgement', '');

CREATE TABLE outbox.former_options (
    subscriber bigint,
    until      bigint,
    topics     text[] NOT NULL,
    filter     jsonpath,
    PRIMARY KEY (subscriber, until)
) WITH (vacuum_truncate = off);
CREATE INDEX former_options_until ON outbox.former_options (until);
COMMENT ON TABLE outbox.former_options IS
    'internal: the topics and filter that a subscriber had up to a number, so that outbox_trace can say why it did not get an event';
COMMENT ON INDEX outbox.former_options_until IS 'finds the rows whose events have expired';
SELECT pg_extension_config_dump('outbox.former_options', '');
