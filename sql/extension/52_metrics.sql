-- outbox.status in the Prometheus text format, version 0.0.4.

CREATE FUNCTION @extschema@.outbox_metrics() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH status AS MATERIALIZED (
        SELECT *, 'subscriber="' || replace(replace(replace(subscriber, E'\\', E'\\\\'), '"', E'\\"'),
                                            E'\n', E'\\n') || '"' AS labels
        FROM outbox.status
    ), metrics (position, name, type, help) AS (VALUES
        (1, 'outbox_subscriber_state', 'gauge', '1 for the state that the subscriber is in.'),
        (2, 'outbox_backlog_events', 'gauge', 'Events that the subscriber has yet to get.'),
        (3, 'outbox_oldest_age_seconds', 'gauge', 'Age of the oldest of them.'),
        (4, 'outbox_failing_events', 'gauge', 'Events that are being retried.'),
        (5, 'outbox_dead_events', 'gauge', 'Dead letters.'),
        (6, 'outbox_delivered_events_total', 'counter', 'Events that the subscriber has acknowledged.'),
        (7, 'outbox_last_success_timestamp_seconds', 'gauge', 'When it last did.'),
        (8, 'outbox_blocked', 'gauge', '1 while an open transaction has events.')
    ), samples (position, labels, value) AS (
        SELECT 1, labels || ',state="' || known || '"', (state = known)::integer::numeric
        FROM status, unnest('{active, waiting, paused, backing_off, disabled, restored, no_relay}'::text[]) known
        UNION ALL
        SELECT position, labels, value FROM status, LATERAL (VALUES
            (2, backlog), (3, coalesce(extract(epoch FROM oldest_age), 0)), (4, failing), (5, dead),
            (6, delivered), (7, extract(epoch FROM last_success_at)),
            (8, (blocked_by IS NOT NULL)::integer)) v (position, value)
        WHERE value IS NOT NULL
    )
    SELECT string_agg(format(E'# HELP %s %s\n# TYPE %1$s %3$s\n%4$s', name, help, type, lines), ''
                      ORDER BY position)
    FROM (SELECT position, name, type, help,
                 string_agg(name || '{' || labels || '} ' || value || E'\n', '' ORDER BY labels COLLATE "C") AS lines
          FROM metrics LEFT JOIN samples USING (position)
          GROUP BY position, name, type, help) families
$$;
COMMENT ON FUNCTION @extschema@.outbox_metrics IS 'outbox.status in Prometheus text format';
