-- What operators do. Each action records, in its own transaction, what it changes of the promises.

-- A subscriber must get what had not committed by "opened". By the word of outbox_wait, it has had
-- all that had committed by "settled".
CREATE TABLE subscription (
    name         text COLLATE "C" PRIMARY KEY,
    topic_prefix text NOT NULL DEFAULT '',
    turns_mod    integer NOT NULL DEFAULT 1,
    max_attempts integer,
    replayed     boolean NOT NULL DEFAULT false,
    guest        boolean NOT NULL DEFAULT false,
    opened       pg_snapshot,
    settled      pg_snapshot,
    tenant       text COLLATE "C" NOT NULL DEFAULT '*'
);

-- Events that need not keep their place and, if forgiven, need not arrive. No subscriber means all.
CREATE TABLE waiver (id uuid NOT NULL, subscriber text COLLATE "C", forgiven boolean NOT NULL);

CREATE TABLE receiver (protocol text PRIMARY KEY, url text NOT NULL, tls_ca text);
CREATE TABLE action (name text NOT NULL);

CREATE FUNCTION enrol(s subscription, protocol text, batch_size integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO subscription SELECT s.*;
    SELECT outbox_subscribe(s.name, url || s.name, ARRAY[s.topic_prefix || '*'],
                            filter => ('$.turn % ' || nullif(s.turns_mod, 1) || ' == 0')::jsonpath,
                            batch_size => batch_size, max_attempts => s.max_attempts, tls_ca => tls_ca,
                            max_in_flight => 64, timeout => '3s', retry_schedule => '{10ms,50ms,200ms}',
                            tenant => s.tenant)
    FROM receiver r WHERE r.protocol = enrol.protocol;
$$;

CREATE FUNCTION enrol_residents() RETURNS void LANGUAGE sql AS $$
    SELECT enrol((name, prefix, turns_mod, max_attempts, replayed, false, pg_current_snapshot(), NULL, tenant),
                 protocol, batch_size)
    FROM (VALUES ('single',         'order.', 1, NULL, false, 'http',  1,   '*'),
                 ('batched',        '',       1, NULL, false, 'http2', 50,  '*'),
                 ('single_mortal',  'user.',  2, 3,    true,  'https', 1,   '*'),
                 ('batched_mortal', 'order.', 1, 3,    false, 'http',  20,  '*'),
                 ('batched_replay', '',       3, NULL, true,  'http',  100, '*'),
                 ('mirror',         'item.',  1, NULL, false, 'https', 1,   '*'),
                 ('tenant_single',  'order.', 1, NULL, true,  'https', 1,   '7'),
                 ('tenant_batched', '',       1, 3,    true,  'http',  20,  '77'))
         residents (name, prefix, turns_mod, max_attempts, replayed, protocol, batch_size, tenant)
$$;

CREATE FUNCTION one_of(VARIADIC choices anyarray) RETURNS anyelement LANGUAGE sql AS $$
    SELECT choices[1 + floor(cardinality(choices) * random())]
$$;

CREATE FUNCTION skip(name text, id uuid) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM outbox_skip(name, id);
    INSERT INTO waiver VALUES (id, name, false);
EXCEPTION WHEN object_not_in_prerequisite_state OR undefined_object THEN
    NULL;    -- it was delivered meanwhile
END $$;

CREATE FUNCTION resend(name text, id uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox_resend(name, id);
EXCEPTION WHEN object_not_in_prerequisite_state OR undefined_object THEN
    NULL;    -- it is not one for this subscriber, or has expired
END $$;

CREATE FUNCTION send(s subscription) RETURNS void LANGUAGE sql AS $$
    INSERT INTO fact (id, turn, topic, length, tenant, addressee)
    SELECT outbox_send(s.name, 'order.tested', NULL, jsonb_build_object('turn', turn, 'note', '')),
           turn, 'order.tested', 0, nullif(s.tenant, '*'), s.name
    FROM nextval('turn') turn
$$;

CREATE FUNCTION erase(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    WITH erased AS (DELETE FROM outbox.event WHERE id = ANY (ids) RETURNING id)
    INSERT INTO waiver SELECT id, NULL, true FROM erased
$$;

CREATE FUNCTION operate() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s subscription := (SELECT r FROM subscription r WHERE NOT guest ORDER BY random() LIMIT 1);
    action text := one_of('pause'::text, 'update', 'rotate', 'skip failing', 'skip recent', 'retry',
                          'retry one', 'discard', 'replay', 'replay entity', 'erase failing',
                          'erase recent', 'resend', 'send', 'look');
    failure outbox.failures := (SELECT f FROM outbox.failures f WHERE subscriber = s.name
                                ORDER BY random() LIMIT 1);
    recent uuid[] := ARRAY(SELECT id FROM outbox.event ORDER BY sequence DESC LIMIT 5);
BEGIN
    PERFORM outbox_resume(subscriber) FROM outbox.status
    WHERE state IN ('paused', 'disabled') AND subscriber NOT LIKE 'guest%' AND random() < 0.5;

    IF action = 'pause' THEN
        PERFORM outbox_pause(s.name);
    ELSIF action = 'update' THEN
        UPDATE outbox.subscriber
        SET max_in_flight = one_of(16, 32, 64), rate_limit = one_of(NULL, 20000),
            batch_size = CASE WHEN batch_size > 1 THEN one_of(7, 20, 100) ELSE 1 END,
            headers = jsonb_build_object('x-luck', random()::text)
        WHERE name = s.name;
    ELSIF action = 'rotate' THEN
        PERFORM outbox_rotate_secret(s.name);
    ELSIF action = 'skip failing' AND failure.state = 'retrying' THEN
        PERFORM skip(s.name, failure.event_id);
    ELSIF action = 'skip recent' THEN
        PERFORM skip(s.name, id) FROM unnest(recent) id;
    ELSIF action = 'retry' THEN
        PERFORM outbox_retry(s.name);
    ELSIF action = 'retry one' AND failure.event_id IS NOT NULL THEN
        PERFORM outbox_retry(s.name, failure.event_id);
    ELSIF action = 'discard' AND failure.state = 'dead' THEN
        INSERT INTO waiver SELECT failure.event_id, s.name, true
        WHERE outbox_discard(s.name, failure.event_id) > 0;
    ELSIF action = 'replay' AND s.replayed THEN
        PERFORM outbox_replay(s.name, now() - interval '500ms');
    ELSIF action = 'replay entity' AND s.replayed THEN
        PERFORM outbox_replay(s.name, '-infinity', entity => 'hot-' || floor(20 * random()));
    ELSIF action = 'erase failing' AND failure.event_id IS NOT NULL THEN
        PERFORM erase(ARRAY[failure.event_id]);
    ELSIF action = 'erase recent' THEN
        PERFORM erase(recent);
    ELSIF action = 'resend' AND s.replayed THEN
        PERFORM resend(s.name, id) FROM unnest(recent) id;
    ELSIF action = 'send' THEN
        PERFORM send(s);
    ELSIF action = 'look' THEN
        PERFORM outbox_metrics(), count(*) FROM outbox_trace(entity => 'cold-1');
    ELSE
        RETURN;
    END IF;
    INSERT INTO action VALUES (action);
END $$;

-- Guests subscribe in mid-run, have outbox_wait vouch for their events, and leave with a backlog.
CREATE PROCEDURE host_guest() LANGUAGE plpgsql AS $$
DECLARE
    s subscription := (SELECT g FROM subscription g JOIN outbox.subscriber USING (name) WHERE guest);
    committed pg_snapshot := pg_current_snapshot();
BEGIN
    IF s.name IS NULL THEN
        s := ('guest_' || nextval('turn'), 'stock.', one_of(1, 5), NULL, false, true, NULL, NULL,
              one_of('*'::text, '*', '7', '77'));
        PERFORM enrol(s, one_of('http'::text, 'https', 'http2'),
                      CASE s.turns_mod WHEN 1 THEN 10 ELSE 1 END);
        PERFORM pg_sleep(0.1 * random());
        COMMIT;
    ELSIF random() < (CASE WHEN s.settled IS NULL THEN 0.15 ELSE 0.5 END) THEN
        PERFORM outbox_unsubscribe(s.name);
    ELSIF s.opened IS NOT NULL THEN
        PERFORM outbox_resume(s.name);
        COMMIT;
        IF outbox_wait(s.name, '1s') THEN
            UPDATE subscription SET settled = committed WHERE name = s.name;
        END IF;
    END IF;
    UPDATE subscription SET opened = pg_current_snapshot() WHERE name = s.name AND opened IS NULL;
END $$;

-- A subscriber behind the faulty network, named for its protocol. Unless it is hasty, its options
-- are the defaults.
CREATE FUNCTION enrol_remote(name text, host text, hasty boolean) RETURNS void LANGUAGE sql AS $$
    INSERT INTO subscription (name, opened) VALUES (name, pg_current_snapshot());
    SELECT outbox_subscribe(name, replace(url, '127.0.0.1', host) || name, tls_ca => tls_ca)
    FROM receiver WHERE protocol = name;
    UPDATE outbox.subscriber s SET timeout = '2s', retry_schedule = '{50ms,200ms}'
    WHERE s.name = enrol_remote.name AND hasty;
$$;
