\echo Use "ALTER EXTENSION outbox UPDATE" to load this file. \quit

-- The build puts the named file in the place of each "\ir" line, with CREATE OR REPLACE for its
-- functions, views and triggers. So this file spells out only what happens to tables and data.

SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TEMPORARY TABLE old_objects AS
SELECT objid FROM pg_depend
WHERE refclassid = 'pg_extension'::regclass AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'outbox');

\ir 0.1.0/arguments.sql
\ir ../extension/05_rules.sql
\ir ../extension/13_record.sql

-- This reads the whole log, so it comes before the lock that stops emitters.
\ir 0.1.0/record.sql

\ir 0.1.0/capture_locks.sql

-- Emitters lock the log first, so taking it first cannot deadlock with them.
LOCK TABLE outbox.event IN ACCESS EXCLUSIVE MODE;

-- 0.1.0 accepted changes to its tables that can lose events. From here on they are refused.
DO $$
DECLARE
    changes text;
BEGIN
    WITH tables AS (
        SELECT * FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relkind IN ('r', 'S')
           AND oid IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
    ), written AS (
        SELECT oid FROM tables WHERE relname NOT IN ('subscriber', 'inbox')
    )
    SELECT string_agg(change, ', ' ORDER BY change) INTO changes FROM (
        SELECT 'unlogged ' || oid::regclass FROM tables WHERE relpersistence <> 'p'
        UNION ALL
        SELECT 'the access method of ' || t.oid::regclass FROM tables t JOIN pg_am am ON am.oid = relam
        WHERE amname <> 'heap' AND relname IN ('event', 'change')
        UNION ALL
        SELECT pg_describe_object('pg_trigger'::regclass, g.oid, 0)
        FROM pg_trigger g JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid IN (TABLE written) AND NOT tgisinternal AND pronamespace <> 'outbox'::regnamespace
        UNION ALL
        SELECT pg_describe_object('pg_rewrite'::regclass, oid, 0) FROM pg_rewrite WHERE ev_class IN (TABLE written)
        UNION ALL
        SELECT pg_describe_object('pg_constraint'::regclass, oid, 0) FROM pg_constraint
        WHERE contype IN ('c', 'f', 'x') AND (conrelid IN (TABLE written) OR confrelid IN (TABLE written))
        UNION ALL
        SELECT 'unique index ' || indexrelid::regclass FROM pg_index
        WHERE indrelid IN (TABLE written) AND indisunique AND NOT indisprimary
        UNION ALL
        SELECT 'the inheritance of ' || inhrelid::regclass FROM pg_inherits
        WHERE inhrelid IN (TABLE written) OR inhparent IN (TABLE written)
        UNION ALL
        SELECT pg_describe_object('pg_class'::regclass, attrelid, attnum) FROM pg_attribute
        WHERE attrelid = 'outbox.event'::regclass AND attnum > 9 AND NOT attisdropped) found (change);

    IF changes IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = 'the tables of outbox have been changed in a way that can lose events',
                  DETAIL = format('Found: %s.', changes),
                  HINT = 'Undo those changes, and run the update again.';
    END IF;
END $$;

\ir 0.1.0/backlogs.sql
\ir 0.1.0/tenants.sql

-- There is no command that stops a relation from being dumped.
UPDATE pg_extension SET (extconfig, extcondition) = (
    SELECT array_agg(relation ORDER BY n), array_agg(condition ORDER BY n)
    FROM unnest(extconfig, extcondition) WITH ORDINALITY dumped (relation, condition, n)
    WHERE relation NOT IN ('outbox.event_sequence'::regclass, 'outbox.change_id'::regclass,
                           'outbox.selection'::regclass))
WHERE extname = 'outbox';

DROP EVENT TRIGGER outbox_capture_follow_rename;
DROP TABLE outbox.selection;
DROP FUNCTION outbox.capture_follow_rename, outbox.first_open, outbox.trace_chosen, outbox.send_again;
ALTER TYPE outbox.trace ADD ATTRIBUTE delivered_at timestamptz, ADD ATTRIBUTE tenant text;

\ir ../extension/15_sources.sql
\ir ../extension/20_events.sql
\ir ../extension/21_emitted.sql
\ir ../extension/25_finding.sql
\ir ../extension/28_dumps.sql
\ir ../extension/30_changes.sql
\ir ../extension/35_arguments.sql
\ir ../extension/40_subscribing.sql
\ir ../extension/45_copies.sql
\ir ../extension/50_standing.sql
\ir ../extension/51_following.sql
\ir ../extension/51_status.sql
\ir ../extension/52_metrics.sql
\ir ../extension/53_waiting.sql
\ir ../extension/54_preview.sql
\ir ../extension/55_tracing.sql
\ir ../extension/60_repair.sql
\ir ../extension/62_replay.sql
\ir ../extension/63_sending.sql
\ir ../extension/65_erasure.sql
\ir 0.1.0/captures.sql
\ir ../extension/70_capture.sql
\ir ../extension/72_capture_ddl.sql
\ir 0.1.0/capture_triggers.sql
\ir ../extension/75_table_guard.sql
\ir ../extension/80_receiving.sql
\ir ../extension/90_privileges.sql

DROP FUNCTION outbox.topic_matches, outbox.keep_events, outbox.survey, outbox.status_rows, outbox.owed,
    outbox.selected, outbox.filter_rejects, outbox.events_of;

DO $$
DECLARE
    old oid[] := ARRAY(TABLE pg_temp.old_objects);
BEGIN
    CALL outbox.close_objects(old);
END $$;
DROP TABLE pg_temp.old_objects;
DROP PROCEDURE pg_temp.add_arguments;

-- Those who hold a level get what it now gives.
CREATE FUNCTION pg_temp.run_as_user(command text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_run_as_user';
SELECT pg_temp.run_as_user(format('CALL outbox.set_level(%L, %L, true)', coalesce(rolname, 'public'), attname))
FROM pg_attribute, aclexplode(attacl) LEFT JOIN pg_roles ON pg_roles.oid = grantee
WHERE attrelid = 'outbox.level'::regclass;
DROP FUNCTION pg_temp.run_as_user;
