-- outbox_emit: what it stores, the types it takes, and what it refuses.
\set VERBOSITY sqlstate
\set ON_ERROR_ROLLBACK on
BEGIN;
DELETE FROM outbox.event;

-- It returns the id of the row it stores: a UUIDv7 that holds the time of the call.
SELECT outbox_emit('order.placed', 'order-881', '{"total": 129.90}') AS id \gset
SELECT topic, entity, payload,
       emitted_at BETWEEN now() AND clock_timestamp() AS emitted_now,
       id::text ~ '^.{14}7.{4}[89ab]' AS version_7,
       abs(('x' || left(replace(id::text, '-', ''), 12))::bit(48)::bigint
           - extract(epoch FROM emitted_at) * 1000) < 1000 AS id_holds_time
FROM outbox.event WHERE id = :'id';

-- Ids differ, and sequence follows the calls.
DELETE FROM outbox.event;
SELECT count(DISTINCT outbox_emit('many', 'a', to_jsonb(i))) FROM generate_series(1, 5000) i;
SELECT bool_and(payload = to_jsonb(rank)) AS in_order
FROM (SELECT payload, row_number() OVER (ORDER BY sequence) AS rank FROM outbox.event) ranked;

-- Each of these types works with no cast.
DELETE FROM outbox.event;
CREATE DOMAIN pg_temp.order_number AS int;
PREPARE untyped AS SELECT outbox_emit($1, $2, $3);
\o /dev/null
SELECT outbox_emit('entity.integer', 881, '1');
SELECT outbox_emit('entity.bigint', 9007199254740993, '1');
SELECT outbox_emit('entity.numeric', 8.10, '1');
SELECT outbox_emit('entity.uuid', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid, '1');
SELECT outbox_emit('entity.varchar', 'a b'::varchar, '1');
SELECT outbox_emit('entity.domain', 7::pg_temp.order_number, '1');
SELECT outbox_emit('entity.empty', '', '1');
SELECT outbox_emit('entity.null', NULL, '1');
SELECT outbox_emit('payload.jsonb', 'a', jsonb_build_object('a', 1));
SELECT outbox_emit('payload.json', 'a', json_build_object('a', 1));
SELECT outbox_emit('payload.text', 1, '{"a":1}'::text);
SELECT outbox_emit('payload.varchar', 'a', '[1]'::varchar);
SELECT outbox_emit('payload.null', 'a', 'null');
SELECT outbox_emit(payload => '"x"', entity => 'a', topic => 'named');
EXECUTE untyped('parameters', 'a', '{"a": 1}');
SELECT outbox_emit('OrderPlaced', 'a', '1'), outbox_emit('orders/create', 'a', '1');
\o
SELECT topic, quote_nullable(entity) AS entity, payload FROM outbox.event ORDER BY sequence;

-- The limits are in bytes, and inclusive.
DELETE FROM outbox.event;
SELECT outbox_emit(repeat('t', 255), repeat('e', 512), '1') IS NOT NULL AS at_the_limits;
SELECT outbox_emit('t', 'a', to_jsonb(repeat('x', 16000000))) IS NOT NULL AS under_16mb;
SELECT length(topic), length(entity), length(payload::text) FROM outbox.event ORDER BY sequence;

-- 22004: a null
DELETE FROM outbox.event;
SELECT outbox_emit(NULL, 'a', '1');
SELECT outbox_emit('t', 'a', NULL);
SELECT outbox_emit('t', 'a', NULL::json);
SELECT outbox_emit('t', 'a', NULL::jsonb);
SELECT outbox_emit('t', 'a', NULL::text);

-- 22023: a bad value
SELECT outbox_emit('', 'a', '1');
SELECT outbox_emit('order placed', 'a', '1');
SELECT outbox_emit(E'order\n', 'a', '1');
SELECT outbox_emit(E'order\x7f', 'a', '1');
SELECT outbox_emit('order.*', 'a', '1');
SELECT outbox_emit('t', 'a', '{"a":'::text);
SELECT outbox_emit('t', 'a', ''::text);
SELECT outbox_emit('t', 'a', 'not json');

-- 54000: too large a value
SELECT outbox_emit(repeat('t', 256), 'a', '1');
SELECT outbox_emit('t', repeat('e', 513), '1');
SELECT outbox_emit('t', 'a', to_jsonb(repeat('x', 17000000)));
SELECT outbox_emit('t', 'a', to_json(repeat('x', 17000000)));
SELECT outbox_emit('t', 'a', to_jsonb(repeat(chr(1), 3000000)));

SELECT count(*) AS stored_by_refused_calls FROM outbox.event;
ROLLBACK;

-- 25006: a read-only transaction
BEGIN READ ONLY;
SELECT outbox_emit('t', 'a', '1');
ROLLBACK;

-- It works from a trigger, and in a query that could otherwise run in parallel.
BEGIN;
DELETE FROM outbox.event;
CREATE TABLE orders (id int);
CREATE FUNCTION order_placed() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN PERFORM outbox_emit('trigger', NEW.id, to_jsonb(NEW)); RETURN NULL; END $$;
CREATE TRIGGER placed AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION order_placed();
INSERT INTO orders SELECT generate_series(1, 1000);
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT count(outbox_emit('query', id, '1')) FROM orders;
SELECT topic, count(*) FROM outbox.event GROUP BY 1 ORDER BY 1;
ROLLBACK;
