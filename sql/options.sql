-- A subscriber's options: what is refused, and what is tidied. Nothing here commits.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
SET client_min_messages = error;
BEGIN;

SELECT outbox_subscribe('s', 'http://localhost/') ~ '^whsec_[A-Za-z0-9+/]{43}=$';
SELECT count(DISTINCT outbox.new_secret()) FROM generate_series(1, 100);

-- The value as stored, or the error. Every error has a hint and none quotes "hunter2".
CREATE FUNCTION pg_temp.try(option text, VARIADIC expressions text[]) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    expression text;
    stored text;
    detail text;
    hint text;
BEGIN
    FOREACH expression IN ARRAY expressions LOOP
        BEGIN
            EXECUTE format('UPDATE outbox.subscriber SET %1$I = %2$s RETURNING left(%1$I::text, 70)',
                           option, expression) INTO stored;
            RAISE no_data_found;
        EXCEPTION
            WHEN no_data_found THEN
                RETURN NEXT expression || ' -> [' || coalesce(stored, 'null') || ']';
            WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                ASSERT hint <> '' AND SQLERRM || detail || hint NOT LIKE '%hunter2%', SQLERRM;
                RETURN NEXT expression || ' -> ' || SQLSTATE || ' ' || SQLERRM;
        END;
    END LOOP;
END $$;

SELECT pg_temp.try(option, 'NULL')
FROM unnest('{name,url,topics,secret,format,batch_size,max_in_flight,timeout,retry_schedule,paused,
              filter,headers,rate_limit,max_attempts,tls_ca,old_secret}'::text[]) option;

SELECT pg_temp.try('name', $$'a "b" \c'$$, $$''$$, $$'  '$$, $$E'a\nb'$$, $$repeat('n', 256)$$);

SELECT pg_temp.try('url',
    $$E' HTTPS://User:Pass@LocalHost:8443/A?b=C \r\n'$$, $$'http://localhost'$$, $$''$$,
    $$'localhost/hunter2'$$, $$'ftp://u:hunter2@localhost/'$$, $$'file:///hunter2'$$,
    $$'http:/localhost/'$$, $$'http://'$$, $$'http:///hunter2'$$, $$'http://u:hunter2@/'$$,
    $$'http://localhost/a b'$$, $$E'http://localhost/\r\nhunter2: 1'$$, $$'http://localhost:0/'$$,
    $$'http://localhost:65536/'$$, $$'http://u:hunter2/x@localhost/'$$, $$'http://[::1/'$$,
    $$'http://' || repeat('h', 256)$$, $$'http://localhost/' || repeat('p', 8192)$$,
    $$'http://u:hunter2@127.0.0.2/'$$);

SELECT pg_temp.try('topics',
    $$'{order.*, orders/create, *}'$$, $$'[0:1]={a,b}'$$, $$'{}'$$, $$'{""}'$$, $$'{a,NULL}'$$,
    $$'{{a},{b}}'$$, $$'{"a b"}'$$, $$ARRAY[E'a\x7f']$$, $$ARRAY[repeat('t', 256)]$$,
    $$array_fill('t'::text, '{10001}')$$);

SELECT pg_temp.try('secret',
    $$E' whsec_c2VjcmV0IHRoYXQgaXMgbG9uZyBlbm91Z2ghIQ==\n'$$, $$'hunter2='$$, $$'whsec_'$$, $$'whsec_hunter2'$$,
    $$'whsec_hunter2!'$$, $$'whsec_hunter2=AAAA'$$, $$'whsec_AA=A'$$, $$'whsec_===='$$,
    $$'whsec_AAAA AAAA'$$, $$'whsec_' || repeat('A', 1020)$$);
SELECT pg_temp.try('old_secret', $$'hunter2'$$);

SELECT pg_temp.try('headers',
    $$'{"Authorization": "Bearer x", "n": 1.50, "b": true, "e": ""}'$$, $$'{"User-Agent": "mine"}'$$,
    $$'{}'$$, $$'["hunter2"]'$$, $$'"hunter2"'$$, $$'null'$$, $$'{"a": null}'$$,
    $$'{"a": ["hunter2"]}'$$, $$'{"a": {"b": "hunter2"}}'$$, $$'{"a": "hunter2\r\nb: c"}'$$,
    $$'{"": "x"}'$$, $$'{"Authorization: hunter2": ""}'$$, $$'{"a": "1", "A": "2"}'$$,
    $$'{"HOST": "hunter2"}'$$, $$'{"Webhook-Signature": "x"}'$$, $$'{"content-length": 0}'$$,
    $$'{"hos": "x", "hosts": "x"}'$$, $$jsonb_build_object(repeat('n', 256), 'x')$$,
    $$jsonb_build_object('a', repeat('hunter2', 1200))$$,
    $$(SELECT jsonb_object_agg(n, n) FROM generate_series(1, 101) n)$$,
    $$(SELECT jsonb_object_agg(n, repeat('v', 8192)) FROM generate_series(1, 4) n)$$);

SELECT pg_temp.try('format', $$' CloudEvents '$$, $$'RAW'$$, $$'xml'$$, $$''$$);
SELECT pg_temp.try(option, '0', '-1', '1', '10000', '10001')
FROM unnest('{batch_size,max_in_flight,max_attempts}'::text[]) option;
SELECT pg_temp.try('rate_limit', '0.5', '0', '-1', '1e-300', $$'NaN'$$, $$'Infinity'$$);

SET LOCAL IntervalStyle = postgres;
SELECT pg_temp.try('timeout', $$'1ms'$$, $$'5min'$$, $$'0'$$, $$'-1s'$$, $$'5min 1ms'$$,
    $$'1 month'$$, $$'178000000 years'$$, $$'1 day -23:59:59'$$);
SELECT pg_temp.try('retry_schedule', $$'{1ms,1 year}'$$, $$'{}'$$, $$'{1s,0}'$$, $$'{-1s}'$$,
    $$'{2 years}'$$, $$'{1s,NULL}'$$, $$'{{1s},{2s}}'$$);

SELECT pg_temp.try(option, $$'/etc/hunter2.pem'$$, $$''$$)
FROM unnest('{tls_ca,tls_cert,tls_key}'::text[]) option;

UPDATE outbox.subscriber SET batch_size = 2;
SELECT pg_temp.try('format', $$'raw'$$);

-- The trigger is tried on a copy, where no other guard on the column can answer first.
CREATE TEMP TABLE copy AS TABLE outbox.subscriber;
CREATE TRIGGER options BEFORE UPDATE ON copy FOR EACH ROW EXECUTE FUNCTION outbox.check_subscriber();
SAVEPOINT changing;
UPDATE copy SET id = id + 1;
ROLLBACK TO changing;
ALTER TABLE copy ALTER timeout TYPE text;
UPDATE copy SET paused = true;
ROLLBACK;
