-- DDL on our tables that could lose events is refused.
SET client_min_messages = error;
BEGIN;
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE ACCESS METHOD other_heap TYPE TABLE HANDLER heap_tableam_handler;
CREATE TABLE mine (LIKE outbox.event, PRIMARY KEY (sequence));
CREATE TABLE parts (LIKE outbox.event) PARTITION BY RANGE (sequence);

CREATE FUNCTION verdict(command text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE command;
    RAISE 'allowed';
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

\pset format unaligned
\pset tuples_only on
SELECT verdict(command) FROM unnest(ARRAY[
    'CREATE TRIGGER copy AFTER INSERT ON outbox.event FOR EACH ROW EXECUTE FUNCTION nothing()',
    'CREATE TRIGGER copy AFTER UPDATE ON outbox.chunk FOR EACH ROW EXECUTE FUNCTION nothing()',
    'CREATE TRIGGER copy AFTER INSERT ON outbox.archive FOR EACH ROW EXECUTE FUNCTION nothing()',
    'CREATE RULE lose AS ON INSERT TO outbox.change DO INSTEAD NOTHING',
    'ALTER TABLE outbox.event SET UNLOGGED',
    'ALTER TABLE outbox.subscriber SET UNLOGGED',
    'ALTER TABLE outbox.event ADD shop integer NOT NULL DEFAULT 1',
    'ALTER TABLE outbox.event DROP headers',
    'ALTER TABLE outbox.event ALTER entity SET NOT NULL',
    'ALTER TABLE outbox.event ALTER entity SET STORAGE EXTERNAL',
    'ALTER TABLE outbox.event ADD CHECK (length(entity) > 0)',
    'ALTER TABLE outbox.event ADD FOREIGN KEY (sequence) REFERENCES mine',
    'ALTER TABLE outbox.event ADD EXCLUDE (id WITH =)',
    'ALTER TABLE outbox.event DROP CONSTRAINT event_pkey',
    'CREATE UNIQUE INDEX ON outbox.event (entity)',
    'DROP INDEX outbox.event_idempotency_key',
    'ALTER INDEX outbox.event_pkey RENAME TO other',
    'ALTER TABLE outbox.event RENAME TO other',
    'ALTER TABLE outbox.event RENAME payload TO other',
    'ALTER TABLE outbox.event SET SCHEMA public',
    'ALTER SCHEMA outbox RENAME TO other',
    'ALTER TABLE mine ADD FOREIGN KEY (sequence) REFERENCES outbox.event',
    'ALTER TABLE mine ADD other bigint REFERENCES outbox.event',
    'CREATE SCHEMA more CREATE TABLE notes (event bigint REFERENCES outbox.event)',
    'CREATE TABLE child () INHERITS (outbox.event)',
    'ALTER TABLE mine INHERIT outbox.event',
    'ALTER TABLE parts ATTACH PARTITION outbox.event DEFAULT']) command;

-- 14 has no such command.
SELECT verdict('ALTER TABLE outbox.event SET ACCESS METHOD other_heap') <> 'allowed';

-- Neither the search path nor the replication role gets around it.
SET LOCAL session_replication_role = replica;
SET LOCAL search_path = outbox, public;
SELECT verdict('ALTER TABLE event SET UNLOGGED');
RESET session_replication_role;
RESET search_path;

SELECT DISTINCT verdict(command) FROM unnest(ARRAY[
    'CREATE INDEX by_entity ON outbox.event (entity); ALTER INDEX outbox.by_entity RENAME TO other; DROP INDEX outbox.other',
    'ALTER TABLE outbox.event SET (autovacuum_vacuum_cost_delay = 0), ALTER topic SET STATISTICS 10',
    'ALTER TABLE outbox.event REPLICA IDENTITY FULL, DISABLE TRIGGER ALL, ENABLE TRIGGER ALL',
    'CREATE TRIGGER audit AFTER UPDATE ON outbox.subscriber FOR EACH ROW EXECUTE FUNCTION nothing()',
    'ALTER TABLE mine ADD endpoint text REFERENCES outbox.subscriber',
    'ALTER TABLE mine SET UNLOGGED',
    'CREATE TABLE outbox.exported (id uuid); ALTER TABLE outbox.exported ADD UNIQUE (id)']) command;
\pset format aligned
\pset tuples_only off

CREATE TRIGGER copy AFTER INSERT ON outbox.event FOR EACH ROW EXECUTE FUNCTION nothing();
ROLLBACK;
