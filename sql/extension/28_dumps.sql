-- What a dump needs beyond the rows of the tables.

-- No sequence is dumped: pg_dump reads those even with --schema-only, and so would fail for a role
-- that has no level. A dump carries the highest number in an extra row of outbox.cursor instead.
SELECT pg_extension_config_dump('outbox.cursor', $$WHERE origin <> 0 UNION ALL
    SELECT 0, greatest(max(read_to), pg_sequence_last_value('outbox.event_sequence'), 0), '{}'
    FROM outbox.cursor$$);
