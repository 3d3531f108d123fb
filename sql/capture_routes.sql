-- outbox_capture: the order of events, and the changes that fire no row trigger. Nothing here commits.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
\set ON_ERROR_ROLLBACK on
SET client_min_messages = error;
BEGIN;

-- The events since the last call.
CREATE TEMP TABLE seen AS SELECT sequence FROM outbox.event;
CREATE FUNCTION pg_temp.events() RETURNS SETOF text LANGUAGE sql AS $$
    WITH fresh AS (SELECT * FROM outbox.event WHERE sequence NOT IN (TABLE seen)),
         noted AS (INSERT INTO seen SELECT sequence FROM fresh)
    SELECT concat_ws('  ', topic, tenant, entity, payload) FROM fresh ORDER BY sequence
$$;
\set events 'SELECT pg_temp.events();'

-- A statement's events come before those of a statement that runs within it.
CREATE TABLE jobs (id int PRIMARY KEY, state text);
SELECT FROM outbox_capture('jobs');
CREATE FUNCTION pg_temp.run(text) RETURNS bool LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; RETURN true; END';
WITH made AS (INSERT INTO jobs VALUES (1, 'new') RETURNING id)
SELECT pg_temp.run($$UPDATE jobs SET state = 'running'$$) FROM made;
DELETE FROM jobs RETURNING pg_temp.run($$INSERT INTO jobs VALUES (1, 'again')$$);
:events

-- And after those of one that ran before the row was written.
INSERT INTO jobs SELECT 1, 'replaced' WHERE pg_temp.run('DELETE FROM jobs');
:events

-- A row that arrives at a deferrable key waits until the other has left it.
CREATE TABLE seats (id int PRIMARY KEY DEFERRABLE, guest text);
INSERT INTO seats VALUES (1, 'a'), (2, 'b');
SELECT FROM outbox_capture('seats');
UPDATE seats SET id = id + 1;
:events
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO seats VALUES (2, 'c');
UPDATE seats SET guest = upper(guest) WHERE id = 2;
SAVEPOINT undone;
DELETE FROM seats WHERE guest = 'A';
ROLLBACK TO undone;
INSERT INTO seats VALUES (2, 'never seen');
DELETE FROM seats WHERE guest = 'A';
DELETE FROM seats WHERE guest = 'never seen';
SET CONSTRAINTS ALL IMMEDIATE;
:events

-- TRUNCATE is one event. What other triggers write meanwhile is sent only if it stays.
CREATE FUNCTION pg_temp.note() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN INSERT INTO jobs VALUES (TG_ARGV[0]::int, TG_WHEN); RETURN NULL; END';
CREATE TABLE other ();
CREATE TRIGGER early BEFORE TRUNCATE ON other EXECUTE FUNCTION pg_temp.note(8);
CREATE TRIGGER late AFTER TRUNCATE ON other EXECUTE FUNCTION pg_temp.note(9);
TRUNCATE jobs, other;
TRUNCATE other, jobs;
:events

-- It would be wrong for a table that shares its topic.
CREATE TABLE more_jobs (id int PRIMARY KEY);
SELECT FROM outbox_capture('more_jobs', 'jobs');
TRUNCATE jobs;
DROP TABLE more_jobs;
:events

-- A partition's rows come and go one by one, and the whole table's at once.
CREATE TABLE sales (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF sales FOR VALUES FROM (0) TO (10);
SELECT FROM outbox_capture('sales');
CREATE TABLE high (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE highest PARTITION OF high DEFAULT;
INSERT INTO high VALUES (11);
ALTER TABLE sales ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO sales VALUES (1);
TRUNCATE high;
:events
CREATE TABLE receipts (sale int REFERENCES sales ON UPDATE CASCADE);
UPDATE sales SET id = 12;
DROP TABLE receipts;
TRUNCATE sales;
:events
CREATE SCHEMA attic;
CREATE TABLE attic.oldest PARTITION OF sales FOR VALUES FROM (-10) TO (0);
CREATE UNLOGGED TABLE fleeting PARTITION OF sales DEFAULT;
INSERT INTO sales VALUES (-1), (1), (11);
SELECT count(*) FROM pg_temp.events();
DROP SCHEMA attic CASCADE;
DROP TABLE low;
ALTER TABLE sales DETACH PARTITION high;
TRUNCATE high;
:events

-- Dropping the whole table is like truncating it.
INSERT INTO high VALUES (13);
ALTER TABLE sales ATTACH PARTITION high DEFAULT;
DROP TABLE highest, sales;
:events

-- ALTER emits the rows to which it gives other values, and only those.
CREATE TYPE size AS ENUM ('s', 'm');
CREATE TABLE goods (id int PRIMARY KEY, price numeric, size size, cost int);
INSERT INTO goods VALUES (1, 1, 's', 1), (2, 2.5, 'm', 2);
SELECT FROM outbox_capture('goods', exclude => '{cost}');
ALTER TABLE goods ALTER id TYPE bigint USING id::bigint, ALTER cost TYPE text, ADD note text;
ALTER TABLE goods DROP note;
:events
ALTER TABLE goods ALTER price TYPE int;
ALTER TYPE size RENAME VALUE 's' TO 'small';
:events
ALTER TABLE goods DROP size, ADD sold bool DEFAULT false;
ALTER TABLE goods DROP sold, ADD position serial;
:events
ALTER TABLE goods DROP position, ALTER id TYPE int USING id + 1;
:events
ALTER TABLE goods DROP CONSTRAINT goods_pkey, ADD PRIMARY KEY (id, cost) INCLUDE (price);
:events

-- A column that gets another name, or goes, changes the rows that have a value in it.
CREATE TYPE spot AS (x int, mark size);
CREATE TABLE bills (id int PRIMARY KEY, shop int, total int, wide bigint, owner int, at spot, size size);
INSERT INTO bills VALUES (1, 1, 10, 11, 1, (1, 'm'), 'm'), (2, 1, NULL, NULL, 2, NULL, NULL);
SELECT FROM outbox_capture('bills', columns => '{total,at,size}', tenant_column => 'shop');
ALTER TABLE bills RENAME total TO narrow;
ALTER TABLE bills RENAME wide TO total;
ALTER TABLE bills DROP narrow;
:events
ALTER TABLE bills RENAME shop TO former;
ALTER TABLE bills RENAME id TO number;
:events
ALTER TABLE bills RENAME owner TO shop;
:events
ALTER TYPE spot RENAME ATTRIBUTE x TO y;
DROP TYPE size CASCADE;
:events

-- So does one of a table whose rows are the values of a captured column.
CREATE TABLE address (street text);
CREATE TABLE letters (id int PRIMARY KEY, stops address[]);
INSERT INTO letters VALUES (1, '{(a)}');
SELECT FROM outbox_capture('letters');
ALTER TABLE address RENAME street TO road;
:events

-- A table can go with another object, and each of its tenants is told.
CREATE SCHEMA attic;
ALTER TABLE bills SET SCHEMA attic;
CREATE TABLE spots OF spot (PRIMARY KEY (y));
CREATE TABLE shelves (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE shelf PARTITION OF shelves DEFAULT;
CREATE ROLE regress_outbox_owner;
CREATE TABLE owned (id int PRIMARY KEY);
ALTER TABLE owned OWNER TO regress_outbox_owner;
SELECT FROM outbox_capture('spots') a, outbox_capture('shelf') b, outbox_capture('owned') c;
DROP SCHEMA attic CASCADE;
DROP TYPE IF EXISTS no_such_type, spot CASCADE;
DROP TABLE shelves;
REVOKE SELECT ON pg_depend, pg_shdepend FROM public;
SET ROLE regress_outbox_owner;
DROP OWNED BY regress_outbox_owner;
RESET ROLE;
:events

-- Of two tables with one topic, one may have replaced the other.
CREATE TABLE former (id int PRIMARY KEY);
CREATE TABLE latter (id int PRIMARY KEY);
INSERT INTO former VALUES (1);
SELECT FROM outbox_capture('former', 'shared') a, outbox_capture('latter', 'shared') b;
DROP TABLE former;
DROP TABLE former, latter;
:events

-- Refused, since rows could then change unseen.
ALTER TABLE goods SET UNLOGGED;
CREATE TABLE heir () INHERITS (goods);
CREATE TABLE heir (LIKE goods INCLUDING ALL);
ALTER TABLE heir INHERIT goods;
SELECT FROM outbox_capture('heir');
ALTER TABLE heir INHERIT goods;
SELECT FROM outbox_uncapture('heir'), outbox_uncapture('goods') g;
SELECT outbox_capture('goods');

-- The main trigger is the switch for all, and a second outbox_capture leaves it alone.
ALTER TABLE jobs DISABLE TRIGGER _outbox_capture;
SELECT FROM outbox_capture('jobs');
INSERT INTO jobs VALUES (1, 'quiet');
UPDATE jobs SET state = 'quieter';
ALTER TABLE jobs ADD tries int DEFAULT 0;
TRUNCATE jobs;
ALTER TABLE jobs ENABLE TRIGGER _outbox_capture;
SET LOCAL session_replication_role = replica;
INSERT INTO jobs VALUES (1, 'quiet');
ALTER TABLE jobs ALTER tries TYPE text;
ALTER TABLE jobs ENABLE ALWAYS TRIGGER _outbox_capture;
DELETE FROM jobs;
TRUNCATE jobs;
RESET session_replication_role;
:events

-- A schema that was dumped under 0.1.0 gets the present triggers.
CREATE TABLE old (id int PRIMARY KEY, hash text);
CREATE TRIGGER _outbox_capture AFTER INSERT OR DELETE OR UPDATE ON old
FOR EACH ROW EXECUTE FUNCTION outbox.capture('old', '*', '-hash');
INSERT INTO old VALUES (1, 'secret') RETURNING pg_temp.run('DELETE FROM old');
TRUNCATE old;
:events

ROLLBACK;
