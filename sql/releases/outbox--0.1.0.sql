\echo Use "CREATE EXTENSION outbox" to load this file. \quit

-- Others may create in the target schema, and a closer overload there would beat pg_catalog's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE SCHEMA outbox;
COMMENT ON SCHEMA outbox IS 'the tables, views and internal functions of the outbox extension';

-- An installation's identity is the body of a function: pg_upgrade and physical replication carry
-- that, but a dump and logical replication do not.
CREATE PROCEDURE outbox.renew_identity()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION outbox.identity() RETURNS integer LANGUAGE sql STABLE '
        'SET search_path = pg_catalog, pg_temp AS %L',
        format('SELECT %L::integer', ('x' || left(gen_random_uuid()::text, 8))::bit(32)::integer));
END $$;
COMMENT ON PROCEDURE outbox.renew_identity IS 'internal: makes this a new installation';

CALL outbox.renew_identity();
COMMENT ON FUNCTION outbox.identity IS 'internal: a random number, drawn at installation';

CREATE FUNCTION outbox.origin() RETURNS integer
LANGUAGE c STABLE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_origin';
COMMENT ON FUNCTION outbox.origin IS
    'internal: the stamp on rows made here; it mixes in the database, so a TEMPLATE copy has another';

CREATE FUNCTION outbox.cardinality(numbers int8multirange) RETURNS bigint
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_cardinality';
COMMENT ON FUNCTION outbox.cardinality IS 'internal: how many numbers a set holds';

CREATE FUNCTION outbox.warn_unless_preloaded() RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_warn_unless_preloaded';
COMMENT ON FUNCTION outbox.warn_unless_preloaded IS 'internal: warns that no relay can run';

SELECT outbox.warn_unless_preloaded();
-- Rules that SQL and the relay share. Each is written once, in C.

CREATE FUNCTION outbox.new_secret() RETURNS text
LANGUAGE c VOLATILE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_new_secret';
COMMENT ON FUNCTION outbox.new_secret IS 'internal: a signing secret of 32 random bytes';

CREATE FUNCTION outbox.topic_matches(topic text, patterns text[]) RETURNS boolean
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_topic_matches';
COMMENT ON FUNCTION outbox.topic_matches IS
    'internal: whether any of the patterns matches the topic; * is any run of characters';

-- A filter can compare times with and without a zone, so its callers run in UTC, as the relay does.
CREATE FUNCTION outbox.filter_matches(payload jsonb, filter jsonpath) RETURNS boolean
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_filter_matches';
COMMENT ON FUNCTION outbox.filter_matches IS 'internal: whether a subscriber''s filter lets a payload by';

CREATE FUNCTION outbox.filter_run(payload jsonb, filter jsonpath) RETURNS boolean
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_filter_run';
COMMENT ON FUNCTION outbox.filter_run IS 'internal: filter_matches, under the relay''s time limit';

CREATE FUNCTION outbox.lane_key(entity text, sequence bigint) RETURNS bigint
LANGUAGE c IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_lane_key';
COMMENT ON FUNCTION outbox.lane_key IS 'internal: the lane that keeps an event in order';

CREATE FUNCTION outbox.address_allowed(address inet) RETURNS boolean
LANGUAGE c STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_address_allowed';
COMMENT ON FUNCTION outbox.address_allowed IS
    'internal: whether the address is public or in outbox.allowed_networks; connects to nothing';

CREATE FUNCTION outbox.check_address(url text) RETURNS void
LANGUAGE c STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_check_address';
COMMENT ON FUNCTION outbox.check_address IS
    'internal: raises an error if the URL is malformed or has a literal address that is not allowed';

CREATE FUNCTION outbox.check_subscriber() RETURNS trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_check_subscriber';
COMMENT ON FUNCTION outbox.check_subscriber IS
    'internal: checks and tidies the options in a row of outbox.subscriber';
-- The log. An event is written once, by outbox_emit, and never updated.

-- Owned by no column, so that TRUNCATE ... RESTART IDENTITY leaves it alone.
CREATE SEQUENCE outbox.event_sequence CACHE 1;
COMMENT ON SEQUENCE outbox.event_sequence IS 'internal: no event has a number above this; it runs up to a block ahead';
SELECT pg_extension_config_dump('outbox.event_sequence', '');

-- C reads these columns by position: see store/catalog.h.
CREATE TABLE outbox.event (
    sequence        bigint PRIMARY KEY WITH (fillfactor = 100),
    id              uuid NOT NULL,
    emitted_at      timestamptz NOT NULL,
    origin          integer NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    entity          text COLLATE "C",
    payload         jsonb NOT NULL,
    idempotency_key text COLLATE "C",
    headers         jsonb
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
                   vacuum_truncate = off);
COMMENT ON TABLE outbox.event IS 'the events; add with outbox_emit, erase with DELETE';
COMMENT ON COLUMN outbox.event.origin IS 'the installation that the event was emitted in';
SELECT pg_extension_config_dump('outbox.event', '');

-- The relay reads these two from uncommitted rows, whose TOAST may vanish.
ALTER TABLE outbox.event ALTER topic SET STORAGE PLAIN, ALTER entity SET STORAGE PLAIN;

DO $$
BEGIN
    ALTER TABLE outbox.event ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

CREATE INDEX event_idempotency_key ON outbox.event (idempotency_key, topic, entity)
    WHERE idempotency_key IS NOT NULL;
COMMENT ON INDEX outbox.event_idempotency_key IS 'finds the first event with a key';

CREATE FUNCTION @extschema@.outbox_emit(topic text, entity anycompatible, payload jsonb,
                                        idempotency_key text = NULL, headers jsonb = NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_emit_jsonb';

CREATE FUNCTION @extschema@.outbox_emit(topic text, entity anycompatible, payload json,
                                        idempotency_key text = NULL, headers jsonb = NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_emit_text';

-- A literal or an untyped parameter resolves to this one.
CREATE FUNCTION @extschema@.outbox_emit(topic text, entity anycompatible, payload text,
                                        idempotency_key text = NULL, headers jsonb = NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_emit_text';

-- They set no search_path: they run with the caller's rights, look up no name, and a SET clause
-- would add half again to their cost.
COMMENT ON FUNCTION @extschema@.outbox_emit(text, anycompatible, jsonb, text, jsonb) IS
    'records an event in this transaction, and returns its id';
COMMENT ON FUNCTION @extschema@.outbox_emit(text, anycompatible, json, text, jsonb) IS
    'records an event in this transaction, and returns its id';
COMMENT ON FUNCTION @extschema@.outbox_emit(text, anycompatible, text, text, jsonb) IS
    'records an event in this transaction, and returns its id';

CREATE FUNCTION outbox.entity_text(entity anycompatible) RETURNS text
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_entity_text';
COMMENT ON FUNCTION outbox.entity_text IS 'internal: an entity as outbox_emit stores it';

CREATE TABLE outbox.archive (LIKE outbox.event INCLUDING COMPRESSION, PRIMARY KEY (id));
COMMENT ON TABLE outbox.archive IS
    'expired events, if outbox.on_expiry is archive; yours to export and empty';
SELECT pg_extension_config_dump('outbox.archive', '');
-- Finding events by id, time or entity. Each index on outbox.event would add a third to the cost
-- of every emit. Instead the relay digests each block of numbers afterwards, for two bytes an event.
-- A digest only rules blocks out: one that has none is searched.

CREATE TABLE outbox.digest (
    origin     integer,
    block      bigint,
    first_at   timestamptz NOT NULL,
    last_at    timestamptz NOT NULL,
    lowest_id  uuid NOT NULL,
    highest_id uuid NOT NULL,
    numbers    int8range NOT NULL,
    entities   bytea NOT NULL,
    PRIMARY KEY (origin, block)
) WITH (toast_tuple_target = 8160);
ALTER TABLE outbox.digest ALTER entities SET STORAGE PLAIN;
COMMENT ON TABLE outbox.digest IS
    'internal: for a block of events, the bounds of their times and ids, and a short hash of each entity';
SELECT pg_extension_config_dump('outbox.digest', 'WHERE false');

CREATE FUNCTION outbox.forget_digests() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM outbox.digest WHERE origin = outbox.origin();
    RETURN NULL;
END $$;
COMMENT ON FUNCTION outbox.forget_digests IS 'internal: rows that outbox_emit did not write are in no digest';

CREATE TRIGGER forget_digests AFTER INSERT OR UPDATE OF sequence, id, emitted_at, entity ON outbox.event
    EXECUTE FUNCTION outbox.forget_digests();
COMMENT ON TRIGGER forget_digests ON outbox.event IS 'a restore may fill blocks that were digested';

CREATE FUNCTION outbox.candidates(entity text) RETURNS int8multirange
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_candidates';
COMMENT ON FUNCTION outbox.candidates IS 'internal: the numbers that may be events of an entity';

CREATE FUNCTION outbox.events_of(entity text) RETURNS SETOF outbox.event
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.* FROM unnest(outbox.candidates(entity)) span,
         LATERAL (SELECT * FROM outbox.event
                  WHERE sequence >= lower(span) AND sequence < coalesce(upper(span), 9223372036854775807)
                    AND entity = events_of.entity
                  ORDER BY sequence OFFSET 0) e
$$;
COMMENT ON FUNCTION outbox.events_of IS 'internal: the retained events of an entity';

CREATE FUNCTION outbox.numbers_between(since timestamptz, until timestamptz) RETURNS int8multirange
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT '{[0,9223372036854775807)}' - coalesce(range_agg(numbers), '{}') FROM outbox.digest
    WHERE origin = (SELECT outbox.origin()) AND (last_at < since OR first_at > until)
$$;
COMMENT ON FUNCTION outbox.numbers_between IS
    'internal: the numbers that may be events of that time, in spans that all have bounds';

CREATE FUNCTION outbox.number_of(event_id uuid) RETURNS bigint
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
    SELECT sequence
    FROM unnest((SELECT '{[0,9223372036854775807)}' - coalesce(range_agg(numbers), '{}') FROM outbox.digest
                 WHERE origin = (SELECT outbox.origin())
                   AND event_id NOT BETWEEN lowest_id AND highest_id)) span,
         LATERAL (SELECT sequence FROM outbox.event
                  WHERE sequence >= lower(span) AND sequence < upper(span) AND id = event_id
                  ORDER BY sequence DESC LIMIT 1) e
    LIMIT 1
$$;
COMMENT ON FUNCTION outbox.number_of IS 'internal: the sequence of the event with an id, or null';
-- Who is owed what. Sets of sequence numbers stand in for a row an event and subscriber.
--
-- The relay is the only writer of these tables, so it never waits for a user's row lock. Users ask
-- for a change by adding a row to outbox.change. The exceptions are the first row of
-- outbox.progress, and outbox.dead.

CREATE TABLE outbox.subscriber (
    name             text PRIMARY KEY,
    url              text NOT NULL,
    topics           text[] NOT NULL DEFAULT '{*}',
    filter           jsonpath,
    secret           text NOT NULL DEFAULT outbox.new_secret(),
    headers          jsonb,
    format           text NOT NULL DEFAULT 'standard',
    batch_size       integer NOT NULL DEFAULT 1,
    max_in_flight    integer NOT NULL DEFAULT 256,
    rate_limit       double precision,
    timeout          interval NOT NULL DEFAULT '15s',
    retry_schedule   interval[] NOT NULL DEFAULT '{100ms,1s,5s,30s,2min,5min}',
    max_attempts     integer,
    tls_ca           text,
    tls_cert         text,
    tls_key          text,
    paused           boolean NOT NULL DEFAULT false,
    old_secret       text,
    old_secret_until timestamptz,
    id               bigint NOT NULL UNIQUE,
    origin           integer NOT NULL
);
COMMENT ON TABLE outbox.subscriber IS 'the subscribers; add with outbox_subscribe, change with UPDATE';
COMMENT ON COLUMN outbox.subscriber.id IS 'random, so that those made in a copy never collide';
COMMENT ON COLUMN outbox.subscriber.origin IS 'the installation in which the subscriber is live';

CREATE TABLE outbox.cursor (
    origin  integer PRIMARY KEY,
    read_to bigint NOT NULL
);
COMMENT ON TABLE outbox.cursor IS 'internal: how far the relay has read the log';

CREATE TABLE outbox.held (
    origin  integer,
    id      bigint,
    numbers int8multirange NOT NULL,
    PRIMARY KEY (origin, id)
);
COMMENT ON TABLE outbox.held IS 'internal: events below the cursor that wait for an open transaction';

CREATE TABLE outbox.progress (
    subscriber      bigint PRIMARY KEY,
    scope           int8multirange NOT NULL,
    delivered       bigint NOT NULL DEFAULT 0,
    parked          bigint NOT NULL DEFAULT 0,
    down            boolean NOT NULL DEFAULT false,
    slowed          boolean NOT NULL DEFAULT false,
    disabled        boolean NOT NULL DEFAULT false,
    held_until      timestamptz,
    rate_from       timestamptz,
    last_success_at timestamptz,
    last_error_at   timestamptz,
    last_error      text,
    warned_at       timestamptz,
    saved_at        timestamptz
) WITH (fillfactor = 50);
COMMENT ON TABLE outbox.progress IS 'internal: what the relay knows of each subscriber';
COMMENT ON COLUMN outbox.progress.scope IS 'of the numbers yet to be routed, those that the subscription covers';

-- A large backlog is summed up and searched by the generated columns. With the large sets out of
-- line, that is a scan of a narrow table, and the relay has no index to keep up.
CREATE TABLE outbox.chunk (
    subscriber bigint,
    id         bigint,
    exact      boolean NOT NULL DEFAULT true,
    size       bigint GENERATED ALWAYS AS (outbox.cardinality(numbers)) STORED,
    first      bigint GENERATED ALWAYS AS (lower(numbers)) STORED,
    last       bigint GENERATED ALWAYS AS (upper(numbers) - 1) STORED,
    numbers    int8multirange NOT NULL,
    PRIMARY KEY (subscriber, id)
);
ALTER TABLE outbox.chunk ALTER numbers SET STORAGE EXTERNAL;
COMMENT ON TABLE outbox.chunk IS 'internal: events owed to a subscriber, to be sent in order of id';
COMMENT ON COLUMN outbox.chunk.exact IS 'every number is an event with a matching topic';

CREATE TABLE outbox.lane (
    subscriber    bigint,
    key           bigint,
    first_place   bigint NOT NULL,
    end_place     bigint NOT NULL,
    due_at        timestamptz NOT NULL,
    sequence      bigint NOT NULL,
    attempts      integer NOT NULL,
    strikes       integer NOT NULL,
    last_status   integer,
    last_error    text,
    last_response text,
    PRIMARY KEY (subscriber, key)
);
CREATE INDEX lane_due ON outbox.lane (subscriber, due_at, key);
COMMENT ON TABLE outbox.lane IS
    'internal: each failing or evicted entity of a subscriber, and how its first event has fared';
COMMENT ON INDEX outbox.lane_due IS 'finds the lanes to try next';

CREATE TABLE outbox.parked (
    subscriber bigint,
    lane       bigint,
    place      bigint,
    sequence   bigint NOT NULL,
    PRIMARY KEY (subscriber, lane, place)
);
CREATE INDEX parked_sequence ON outbox.parked (sequence);
COMMENT ON TABLE outbox.parked IS 'internal: the events of those lanes, which precede any in chunks';
COMMENT ON INDEX outbox.parked_sequence IS 'finds who still needs an event';

CREATE TABLE outbox.dead (
    sequence      bigint,
    subscriber    bigint,
    discarded     boolean NOT NULL DEFAULT false,
    attempts      integer NOT NULL,
    last_status   integer,
    last_error    text,
    last_response text,
    PRIMARY KEY (sequence, subscriber)
);
COMMENT ON TABLE outbox.dead IS 'internal: dead letters; discarded ones stay for outbox_trace';

-- A success leaves no row, so outbox_trace asks whether the event matched. It must ask with the
-- options of the time: those of the subscriber's last row here that has the event's number.
CREATE TABLE outbox.selection (
    subscriber bigint,
    id         bigint,
    numbers    int8multirange NOT NULL,
    topics     text[],
    filter     jsonpath,
    PRIMARY KEY (subscriber, id)
);
CREATE INDEX selection_end ON outbox.selection (upper(numbers)) WHERE topics IS NULL;
COMMENT ON TABLE outbox.selection IS 'internal: the topics and filter that decided on each event';
COMMENT ON COLUMN outbox.selection.topics IS 'NULL for the topics and filter of the row before';
COMMENT ON INDEX outbox.selection_end IS 'finds the rows whose events have expired';

CREATE TABLE outbox.adoption (
    origin  integer,
    adopted integer,
    PRIMARY KEY (origin, adopted)
);
COMMENT ON TABLE outbox.adoption IS
    'internal: the installations whose events this one may send and remove, since outbox_activate';

CREATE SEQUENCE outbox.change_id;
COMMENT ON SEQUENCE outbox.change_id IS 'internal: orders the changes';

CREATE TABLE outbox.change (
    origin     integer DEFAULT outbox.origin(),
    id         bigint DEFAULT nextval('outbox.change_id'),
    subscriber bigint,
    kind       text NOT NULL,
    numbers    int8multirange NOT NULL DEFAULT '{(,)}',
    PRIMARY KEY (origin, id)
) USING heap;
CREATE INDEX change_subscriber ON outbox.change (subscriber);
COMMENT ON INDEX outbox.change_subscriber IS 'finds what is pending for one of many subscribers';
COMMENT ON TABLE outbox.change IS 'internal: what users have asked of the relay and it has yet to do';
COMMENT ON COLUMN outbox.change.subscriber IS 'NULL in a drop for all of them';
COMMENT ON COLUMN outbox.change.kind IS
    'reload the subscriber; resume it; join, add or drop numbers in its backlog; or retry them now';

DO $$
DECLARE
    relation regclass;
BEGIN
    PERFORM pg_extension_config_dump('outbox.change_id', '');
    FOREACH relation IN ARRAY '{outbox.subscriber, outbox.cursor, outbox.held, outbox.progress,
                                outbox.chunk, outbox.lane, outbox.parked, outbox.dead,
                                outbox.selection, outbox.adoption, outbox.change}'::regclass[] LOOP
        PERFORM pg_extension_config_dump(relation, '');
        EXECUTE format('ALTER TABLE %s SET (autovacuum_vacuum_scale_factor = 0.05, '
                       'autovacuum_vacuum_threshold = 1000, vacuum_truncate = off)', relation);
    END LOOP;
END $$;

CREATE FUNCTION outbox.announce_change() RETURNS trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_announce_change';
COMMENT ON FUNCTION outbox.announce_change IS 'internal: tells the relay to watch outbox.change';

CREATE TRIGGER announce AFTER INSERT ON outbox.change EXECUTE FUNCTION outbox.announce_change();
ALTER TABLE outbox.change ENABLE ALWAYS TRIGGER announce;
COMMENT ON TRIGGER announce ON outbox.change IS 'wakes the relay';

CREATE FUNCTION outbox.keep_events() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    LOCK TABLE outbox.change IN ROW EXCLUSIVE MODE
$$;
COMMENT ON FUNCTION outbox.keep_events IS 'internal: holds off housekeeping until this transaction ends';

CREATE FUNCTION outbox.unread(origin integer) RETURNS int8multirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT range_agg(span) FROM (
        SELECT int8range(coalesce(max(read_to), 0), NULL, '()')
        FROM outbox.cursor c WHERE c.origin = unread.origin
        UNION ALL
        SELECT unnest(numbers) FROM outbox.held h WHERE h.origin = unread.origin) spans (span));
END $$;
COMMENT ON FUNCTION outbox.unread IS 'internal: the numbers that the relay has yet to route';

CREATE FUNCTION outbox.own_origins() RETURNS integer[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.origin() || ARRAY(SELECT adopted FROM outbox.adoption WHERE origin = outbox.origin())
$$;
COMMENT ON FUNCTION outbox.own_origins IS 'internal: the stamps of events that may be sent and removed';

CREATE FUNCTION outbox.still_to_come(since timestamptz) RETURNS int8multirange
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_still_to_come';
COMMENT ON FUNCTION outbox.still_to_come IS
    'internal: the unread numbers, less the events before since that others have committed';
-- From what users pass to what it stands for.

CREATE FUNCTION outbox.require(argument text, value anyelement) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument),
            HINT = 'Pass a value. Where the argument is optional, leave it out to mean all.';
    END IF;
END $$;
COMMENT ON FUNCTION outbox.require IS 'internal: raises an error for a null argument';

CREATE FUNCTION outbox.find_subscriber(name text, advice text = 'Names are case-sensitive.')
RETURNS outbox.subscriber
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result outbox.subscriber;
BEGIN
    PERFORM outbox.require('name', name);
    SELECT * INTO result FROM outbox.subscriber s WHERE s.name = find_subscriber.name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('subscriber "%s" does not exist', name),
            HINT = 'outbox.status lists the subscribers. ' || advice;
    END IF;
    RETURN result;
END $$;
COMMENT ON FUNCTION outbox.find_subscriber IS 'internal: a subscriber by name, or an error';

CREATE FUNCTION outbox.only_event(event_id uuid) RETURNS int8range
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.require('event_id', event_id);
    SELECT CASE WHEN n IS NULL THEN 'empty' ELSE int8range(n, n, '[]') END FROM outbox.number_of(event_id) n;
$$;
COMMENT ON FUNCTION outbox.only_event IS 'internal: the number of an event, as a range; empty if unknown';
-- Making, changing and removing subscribers.

-- A new subscriber is owed every event that has not committed yet, and with since, older ones.
-- The relay may route some of them before this transaction commits, so it is asked to join: to
-- look back over those numbers when it first sees the subscriber.
CREATE PROCEDURE outbox.open_subscription(s outbox.subscriber, since timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    to_come int8multirange;
BEGIN
    PERFORM outbox.keep_events();
    to_come := outbox.still_to_come(coalesce(since, 'infinity'));
    IF since IS NOT NULL THEN
        PERFORM outbox.send_again(s, since, 'infinity', excepted => to_come);
    END IF;
    INSERT INTO outbox.progress (subscriber, scope) VALUES (s.id, to_come);
    INSERT INTO outbox.change (subscriber, kind, numbers) VALUES (s.id, 'join', to_come);
END $$;
COMMENT ON PROCEDURE outbox.open_subscription IS 'internal: says which events a new subscriber gets';

-- Returns the signing secret. With or_replace, an existing subscriber takes these options, and
-- keeps its backlog and, unless one is given, its secret.
CREATE FUNCTION @extschema@.outbox_subscribe(
    name text, url text, topics text[] = '{*}', filter jsonpath = NULL, since timestamptz = NULL,
    secret text = NULL, headers jsonb = NULL, format text = 'standard', batch_size integer = 1,
    max_in_flight integer = 256, rate_limit double precision = NULL, timeout interval = '15s',
    retry_schedule interval[] = '{100ms,1s,5s,30s,2min,5min}', max_attempts integer = NULL,
    tls_ca text = NULL, tls_cert text = NULL, tls_key text = NULL, or_replace boolean = false)
RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    new_id bigint := uuid_hash_extended(gen_random_uuid(), 0);
    s outbox.subscriber;
BEGIN
    INSERT INTO outbox.subscriber AS existing
        (name, url, topics, filter, secret, headers, format, batch_size, max_in_flight, rate_limit,
         timeout, retry_schedule, max_attempts, tls_ca, tls_cert, tls_key, id, origin)
    VALUES
        (name, url, topics, filter, coalesce(secret, outbox.new_secret()), headers, format,
         batch_size, max_in_flight, rate_limit, timeout, retry_schedule, max_attempts, tls_ca,
         tls_cert, tls_key, new_id, outbox.origin())
    ON CONFLICT ON CONSTRAINT subscriber_pkey DO UPDATE
    SET (url, topics, filter, secret, headers, format, batch_size, max_in_flight, rate_limit,
         timeout, retry_schedule, max_attempts, tls_ca, tls_cert, tls_key)
      = (url, topics, filter, coalesce(secret, existing.secret), headers, format, batch_size,
         max_in_flight, rate_limit, timeout, retry_schedule, max_attempts, tls_ca, tls_cert, tls_key)
    WHERE or_replace
    RETURNING * INTO s;

    IF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('subscriber "%s" already exists', name),
            HINT = 'Pass or_replace => true to give it these options.';
    ELSIF s.id = new_id THEN
        PERFORM outbox.check_address(s.url);
        CALL outbox.open_subscription(s, since);
    END IF;
    PERFORM outbox.warn_unless_preloaded();
    RETURN s.secret;
END $$;
COMMENT ON FUNCTION @extschema@.outbox_subscribe IS
    'sends matching events to a URL from now on, and returns the signing secret';

CREATE FUNCTION @extschema@.outbox_unsubscribe(name text, if_exists boolean = false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF if_exists IS NOT TRUE OR name IS NULL THEN
        PERFORM outbox.find_subscriber(name);
    END IF;
    DELETE FROM outbox.subscriber s WHERE s.name = outbox_unsubscribe.name;
END $$;
COMMENT ON FUNCTION @extschema@.outbox_unsubscribe IS 'removes a subscriber, and releases its backlog';

CREATE FUNCTION @extschema@.outbox_pause(name text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.find_subscriber(name);
    UPDATE outbox.subscriber SET paused = true WHERE name = outbox_pause.name;
$$;
COMMENT ON FUNCTION @extschema@.outbox_pause IS 'stops sending to a subscriber; its backlog is kept';

CREATE FUNCTION @extschema@.outbox_resume(name text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE outbox.subscriber SET paused = false WHERE name = outbox_resume.name;
    INSERT INTO outbox.change (subscriber, kind) SELECT id, 'resume' FROM outbox.find_subscriber(name);
$$;
COMMENT ON FUNCTION @extschema@.outbox_resume IS 'sends again after outbox_pause or a 410';

CREATE FUNCTION @extschema@.outbox_rotate_secret(name text, overlap interval = '24h') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s outbox.subscriber := outbox.find_subscriber(name);
BEGIN
    PERFORM outbox.require('overlap', overlap);
    IF overlap NOT BETWEEN interval '0' AND interval '10 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'overlap must be between 0 and 10 years',
            HINT = 'Pass ''0'' to stop signing with the old secret at once.';
    END IF;
    UPDATE outbox.subscriber
    SET secret = outbox.new_secret(),
        old_secret = CASE WHEN overlap > interval '0' THEN secret END,
        old_secret_until = CASE WHEN overlap > interval '0' THEN clock_timestamp() + overlap END
    WHERE id = s.id RETURNING * INTO s;
    RETURN s.secret;
END $$;
COMMENT ON FUNCTION @extschema@.outbox_rotate_secret IS
    'returns a new signing secret; the old one signs as well during the overlap';

-- A restore inserts subscribers of another installation, which are none of the relay's business.
CREATE FUNCTION outbox.note_subscriber() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind text := 'reload';
    quiet text[] := '{name, paused, rate_limit, max_in_flight, old_secret, old_secret_until}';
BEGIN
    -- Those columns, and a rotation, cannot mend a failure. They must not end a Retry-After.
    IF NEW.old_secret = OLD.secret THEN
        quiet := quiet || '{secret}';
    END IF;
    IF TG_OP = 'UPDATE' AND to_jsonb(NEW) - quiet <> to_jsonb(OLD) - quiet THEN
        kind := 'retry';
    END IF;
    IF coalesce(NEW.origin, OLD.origin) = outbox.origin()
        OR (TG_OP = 'DELETE' AND current_setting('session_replication_role') <> 'replica') THEN
        INSERT INTO outbox.change (subscriber, kind) VALUES (coalesce(NEW.id, OLD.id), kind);
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION outbox.note_subscriber IS 'internal: has the relay reload a subscriber';

CREATE TRIGGER check_options BEFORE INSERT OR UPDATE ON outbox.subscriber
    FOR EACH ROW EXECUTE FUNCTION outbox.check_subscriber();
CREATE TRIGGER note_change AFTER INSERT OR UPDATE OR DELETE ON outbox.subscriber
    FOR EACH ROW EXECUTE FUNCTION outbox.note_subscriber();
ALTER TABLE outbox.subscriber ENABLE ALWAYS TRIGGER note_change;
COMMENT ON TRIGGER check_options ON outbox.subscriber IS 'refuses a bad option';
COMMENT ON TRIGGER note_change ON outbox.subscriber IS 'new options apply at commit, also to retries';
-- A copy has the rows of another installation, and leaves them alone until it is activated.

CREATE FUNCTION outbox.mend_sequence() RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_mend_sequence';
COMMENT ON FUNCTION outbox.mend_sequence IS 'internal: has the next emit take a number above all in use';

CREATE FUNCTION outbox.note_restore() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.mend_sequence();
    RETURN NULL;
END $$;
COMMENT ON FUNCTION outbox.note_restore IS 'internal: has the next emit take a number above restored rows';

CREATE TRIGGER note_restore AFTER INSERT ON outbox.event EXECUTE FUNCTION outbox.note_restore();
CREATE TRIGGER note_restore AFTER INSERT ON outbox.cursor EXECUTE FUNCTION outbox.note_restore();
COMMENT ON TRIGGER note_restore ON outbox.event IS 'a restore brings numbers that were not taken here';
COMMENT ON TRIGGER note_restore ON outbox.cursor IS 'a restore brings numbers that were not taken here';

CREATE FUNCTION outbox.note_number() RETURNS trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_note_number';
COMMENT ON FUNCTION outbox.note_number IS 'internal: has the next emit take a number above this row''s';

CREATE TRIGGER note_number AFTER INSERT ON outbox.event
    FOR EACH ROW EXECUTE FUNCTION outbox.note_number('sequence');
CREATE TRIGGER note_number AFTER INSERT OR UPDATE ON outbox.cursor
    FOR EACH ROW EXECUTE FUNCTION outbox.note_number('read_to');
ALTER TABLE outbox.event ENABLE REPLICA TRIGGER note_number;
ALTER TABLE outbox.cursor ENABLE REPLICA TRIGGER note_number;
COMMENT ON TRIGGER note_number ON outbox.event IS 'logical replication does not carry sequences';
COMMENT ON TRIGGER note_number ON outbox.cursor IS 'logical replication does not carry sequences';

-- The relay has never touched this subscriber's rows, so this may.
CREATE PROCEDURE outbox.activate(s outbox.subscriber)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unread_there int8multirange := outbox.unread(s.origin);
    covered int8multirange;
    c outbox.change;
BEGIN
    -- What the source had routed is in chunks already, so our relay must not route it again.
    SELECT scope - (outbox.unread(outbox.origin()) - unread_there) INTO covered
    FROM outbox.progress WHERE subscriber = s.id;
    covered := coalesce(covered, unread_there);

    -- Pending changes become ours. As at the source, they act on unread events through the scope.
    FOR c IN WITH pending AS (DELETE FROM outbox.change WHERE subscriber = s.id RETURNING *)
             SELECT * FROM pending ORDER BY origin = outbox.origin(), id LOOP
        covered := CASE c.kind WHEN 'join' THEN covered + c.numbers
                               WHEN 'add' THEN covered + c.numbers * unread_there
                               WHEN 'drop' THEN covered - c.numbers * unread_there
                               ELSE covered END;
        INSERT INTO outbox.change (subscriber, kind, numbers)
        VALUES (s.id, c.kind, CASE WHEN c.kind IN ('join', 'add', 'drop') THEN c.numbers - unread_there
                                   ELSE c.numbers END);
    END LOOP;
    INSERT INTO outbox.change (subscriber, kind, numbers) VALUES (s.id, 'join', unread_there);

    INSERT INTO outbox.progress (subscriber, scope) VALUES (s.id, covered)
    ON CONFLICT (subscriber) DO UPDATE SET scope = covered, down = false, slowed = false, held_until = NULL;

    -- An entity has another hash in another encoding, or on another kind of machine.
    WITH moved AS (
        UPDATE outbox.lane l SET key = heads.key
        FROM (SELECT DISTINCT ON (p.lane) p.lane, outbox.lane_key(e.entity, e.sequence) AS key
              FROM outbox.parked p JOIN outbox.event e USING (sequence)
              WHERE p.subscriber = s.id) heads
        WHERE l.subscriber = s.id AND l.key = heads.lane AND heads.key <> heads.lane
        RETURNING heads.*)
    UPDATE outbox.parked p SET lane = moved.key FROM moved
    WHERE p.subscriber = s.id AND p.lane = moved.lane;

    UPDATE outbox.subscriber SET origin = outbox.origin() WHERE id = s.id;
END $$;
COMMENT ON PROCEDURE outbox.activate IS 'internal: makes one restored subscriber live';

-- Returns how many of the subscribers were restored ones. A copy has no statistics yet.
CREATE FUNCTION outbox.activate_all(names text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    here integer := outbox.origin();
    s outbox.subscriber;
    total bigint := 0;
    feed name;
BEGIN
    FOR feed IN SELECT subname FROM pg_subscription JOIN pg_subscription_rel ON srsubid = oid
                WHERE subenabled AND srrelid = 'outbox.event'::regclass LOOP
        RAISE WARNING object_not_in_prerequisite_state
            USING MESSAGE = format('subscription "%s" still replicates into outbox.event', feed),
                  DETAIL = 'Events that arrive from now on may be sent from here twice, or never.',
                  HINT = 'Let it catch up and drop it, and only then activate.';
    END LOOP;

    PERFORM outbox.keep_events(), outbox.mend_sequence();
    INSERT INTO outbox.adoption
    SELECT DISTINCT here, origin FROM outbox.event WHERE origin <> here ON CONFLICT DO NOTHING;

    -- Digests made while the restore ran may lack events.
    DELETE FROM outbox.digest;

    FOR s IN SELECT * FROM outbox.subscriber WHERE name = ANY (names) AND origin <> here FOR UPDATE LOOP
        CALL outbox.activate(s);
        total := total + 1;
    END LOOP;

    -- Take over the source's pending erasures and unsubscriptions, and forget the rest of it.
    WITH pending AS (
        DELETE FROM outbox.change c
        WHERE origin <> here AND NOT EXISTS (SELECT FROM outbox.subscriber WHERE id = c.subscriber)
        RETURNING *)
    INSERT INTO outbox.change (subscriber, kind, numbers)
    SELECT subscriber, kind, numbers FROM pending
    UNION ALL SELECT NULL, 'reload', '{}';
    DELETE FROM outbox.adoption WHERE origin <> here;
    DELETE FROM outbox.held WHERE origin NOT IN (SELECT origin FROM outbox.subscriber UNION SELECT here);
    DELETE FROM outbox.cursor WHERE origin NOT IN (SELECT origin FROM outbox.subscriber UNION SELECT here);
    RETURN total;
END $$;
COMMENT ON FUNCTION outbox.activate_all IS 'internal: adopts restored events, and these subscribers';

CREATE FUNCTION @extschema@.outbox_activate() RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.activate_all(ARRAY(SELECT name FROM outbox.subscriber))
$$;
COMMENT ON FUNCTION @extschema@.outbox_activate() IS
    'lets a restored copy send and remove events; returns how many subscribers became live';

CREATE FUNCTION @extschema@.outbox_activate(name text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.activate_all(ARRAY[s.name]) FROM outbox.find_subscriber(name) s
$$;
COMMENT ON FUNCTION @extschema@.outbox_activate(text) IS 'makes one restored subscriber live';

-- With its subscribers gone, the installation starts anew: the relay drops what it has in memory,
-- and a dump of the old one, restored here, stays quiet like any other.
CREATE FUNCTION outbox.start_anew() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_origin integer := outbox.origin();
    old_origins integer[] := outbox.own_origins();
    relation text;
BEGIN
    -- An event that is still uncommitted bears the old stamp too.
    LOCK TABLE outbox.event IN SHARE MODE;
    CALL outbox.renew_identity();
    INSERT INTO outbox.adoption
    SELECT outbox.origin(), unnest(old_origins) WHERE EXISTS (SELECT FROM outbox.event);
    DELETE FROM outbox.adoption WHERE origin = old_origin;

    -- Not TRUNCATE, which refuses tables that the calling TRUNCATE is still using.
    FOREACH relation IN ARRAY '{cursor, held, progress, chunk, lane, parked, dead, selection, digest,
                                change}'::text[] LOOP
        EXECUTE format('DELETE FROM outbox.%I', relation);
    END LOOP;
    INSERT INTO outbox.change (kind) SELECT 'reload' WHERE EXISTS (SELECT FROM outbox.event);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION outbox.start_anew IS 'internal: makes a truncated installation as new';

CREATE TRIGGER start_anew AFTER TRUNCATE ON outbox.subscriber EXECUTE FUNCTION outbox.start_anew();
ALTER TABLE outbox.subscriber ENABLE ALWAYS TRIGGER start_anew;
COMMENT ON TRIGGER start_anew ON outbox.subscriber IS 'a truncated installation is as new';
-- Where things stand.

-- A replay can leave an event both dead and failing, so only a skip that is pending hides a lane.
CREATE VIEW outbox.failing_lanes AS
SELECT * FROM outbox.lane l
WHERE attempts > 0
  AND NOT EXISTS (SELECT FROM outbox.change c
                  WHERE kind = 'drop' AND c.subscriber = l.subscriber AND lower(numbers) = l.sequence);
COMMENT ON VIEW outbox.failing_lanes IS 'internal: the lanes whose first event is being retried';

-- An erased event has no failure, even where the relay has yet to hear of it.
CREATE VIEW outbox.failure_rows AS
SELECT * FROM (
    SELECT subscriber, sequence, 'retrying' AS state, attempts, due_at, last_status, last_error, last_response
    FROM outbox.failing_lanes
    UNION ALL
    SELECT subscriber, sequence, 'dead', attempts, NULL, last_status, last_error, last_response
    FROM outbox.dead WHERE NOT discarded) f
WHERE NOT EXISTS (SELECT FROM outbox.change WHERE kind = 'drop' AND subscriber IS NULL)
   OR EXISTS (SELECT FROM outbox.event e WHERE e.sequence = f.sequence OFFSET 0);
COMMENT ON VIEW outbox.failure_rows IS 'internal: failing and dead events, by number';

CREATE FUNCTION outbox.relay_problem() RETURNS text
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_relay_problem';
COMMENT ON FUNCTION outbox.relay_problem IS 'internal: why no relay can serve this database, or null';

CREATE FUNCTION outbox.survey(
    OUT subscriber bigint, OUT events bigint, OUT first bigint, OUT open_pid integer, OUT open_xid xid)
RETURNS SETOF record
LANGUAGE c STABLE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_survey';
COMMENT ON FUNCTION outbox.survey IS
    'internal: what to add to the sizes of chunks and lanes, and the oldest open transaction with events';

CREATE FUNCTION outbox.status_rows(
    OUT subscriber text, OUT state text, OUT backlog bigint, OUT oldest_age interval,
    OUT failing bigint, OUT dead bigint, OUT delivered bigint, OUT last_success_at timestamptz,
    OUT last_error text, OUT last_error_at timestamptz, OUT blocked_by text)
RETURNS SETOF record
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
SET max_parallel_workers_per_gather = 0 AS $$
    WITH survey AS MATERIALIZED (SELECT * FROM outbox.survey()),
    parts (subscriber, events, first, failing, dead) AS (
        SELECT subscriber, events, first, 0, 0 FROM survey
        UNION ALL
        SELECT subscriber, sum(size), min(first), 0, 0 FROM outbox.chunk WHERE exact GROUP BY subscriber
        UNION ALL
        SELECT subscriber, 0, min(sequence), 0, 0 FROM outbox.lane GROUP BY subscriber
        UNION ALL
        SELECT subscriber, 0, NULL, count(*) FILTER (WHERE state = 'retrying'),
               count(*) FILTER (WHERE state = 'dead')
        FROM outbox.failure_rows GROUP BY subscriber
    ), totals AS (
        SELECT subscriber, sum(events)::bigint AS events, min(first) AS first,
               sum(failing)::bigint AS failing, sum(dead)::bigint AS dead
        FROM parts GROUP BY subscriber
    ), relay AS MATERIALIZED (
        SELECT outbox.origin() AS origin, outbox.relay_problem() AS problem,
               (SELECT coalesce((SELECT gid FROM pg_prepared_xacts WHERE transaction = open_xid),
                                open_pid::text)
                FROM survey LIMIT 1) AS blocked_by
    )
    SELECT s.name,
           CASE WHEN s.origin <> relay.origin THEN 'restored'
                WHEN s.paused THEN 'paused'
                WHEN p.disabled AND s.id NOT IN (SELECT subscriber FROM outbox.change WHERE kind = 'resume')
                    THEN 'disabled'
                WHEN relay.problem IS NOT NULL THEN 'no_relay'
                WHEN p.held_until > statement_timestamp() THEN 'backing_off'
                WHEN (p.down OR p.slowed) AND t.events + p.parked > 0 THEN 'backing_off'
                ELSE 'active' END,
           t.events + coalesce(p.parked, 0),
           (SELECT greatest(statement_timestamp() - emitted_at, '0') FROM outbox.event
            WHERE t.events + p.parked > 0 AND sequence >= t.first ORDER BY sequence LIMIT 1),
           t.failing, t.dead, coalesce(p.delivered, 0), p.last_success_at,
           coalesce(relay.problem, p.last_error), p.last_error_at, relay.blocked_by
    FROM outbox.subscriber s
    JOIN totals t ON t.subscriber = s.id
    LEFT JOIN outbox.progress p ON p.subscriber = s.id
    CROSS JOIN relay
    ORDER BY s.name
$$;
COMMENT ON FUNCTION outbox.status_rows IS 'internal: the rows of outbox.status';

CREATE VIEW outbox.status AS SELECT * FROM outbox.status_rows();
COMMENT ON VIEW outbox.status IS 'a row for each subscriber: its state, backlog and last error';

-- A reply may echo the request, so it is shown only to those who may read payloads.
CREATE VIEW outbox.failures WITH (security_barrier) AS
SELECT s.name AS subscriber, e.id AS event_id, e.topic, e.entity, f.state, f.attempts,
       CASE WHEN f.due_at IS NOT NULL THEN greatest(f.due_at, statement_timestamp()) END AS next_attempt_at,
       f.last_status, f.last_error,
       CASE WHEN (SELECT has_table_privilege('outbox.event'::regclass, 'SELECT'))
            THEN f.last_response END AS last_response,
       e.sequence, e.emitted_at
FROM outbox.failure_rows f
JOIN outbox.subscriber s ON s.id = f.subscriber
JOIN outbox.event e USING (sequence);
COMMENT ON VIEW outbox.failures IS 'a row for each failing or dead event of each subscriber';

CREATE FUNCTION outbox.wait(subscriber bigint, timeout interval) RETURNS boolean
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_wait';
COMMENT ON FUNCTION outbox.wait IS 'internal: outbox_wait, for one subscriber or with null for all';

CREATE FUNCTION @extschema@.outbox_wait(timeout interval = '30s') RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.require('timeout', timeout);
    SELECT outbox.wait(NULL, timeout);
$$;
COMMENT ON FUNCTION @extschema@.outbox_wait(interval) IS
    'true once all that has committed is delivered or dead; false on timeout';

CREATE FUNCTION @extschema@.outbox_wait(name text, timeout interval = '30s') RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.require('timeout', timeout);
    SELECT outbox.wait(s.id, outbox_wait.timeout)
    FROM outbox.find_subscriber(name, 'To wait for them all, write outbox_wait(timeout => ''5s'').') s;
$$;
COMMENT ON FUNCTION @extschema@.outbox_wait(text, interval) IS
    'true once all that has committed is delivered to this subscriber or dead; false on timeout';

CREATE FUNCTION outbox.ping(subscriber bigint, OUT status integer, OUT duration interval, OUT error text)
LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_ping';
COMMENT ON FUNCTION outbox.ping IS 'internal: outbox_ping, by id';

CREATE FUNCTION @extschema@.outbox_ping(name text, OUT status integer, OUT duration interval, OUT error text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT ping.* FROM outbox.find_subscriber(name) s, outbox.ping(s.id)
$$;
COMMENT ON FUNCTION @extschema@.outbox_ping IS 'sends one signed test request now, and says how it went';
-- outbox.status in the Prometheus text format, version 0.0.4.

CREATE FUNCTION @extschema@.outbox_metrics() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH status AS MATERIALIZED (
        SELECT *, 'subscriber="' || replace(replace(replace(subscriber, E'\\', E'\\\\'), '"', E'\\"'),
                                            E'\n', E'\\n') || '"' AS labels
        FROM outbox.status
    ), metrics (position, name, type, help) AS (VALUES
        (1, 'outbox_subscriber_state', 'gauge', '1 for the state that the subscriber is in.'),
        (2, 'outbox_backlog_events', 'gauge', 'Events that are owed to the subscriber.'),
        (3, 'outbox_oldest_age_seconds', 'gauge', 'Age of the oldest of them.'),
        (4, 'outbox_failing_events', 'gauge', 'Events that are being retried.'),
        (5, 'outbox_dead_events', 'gauge', 'Dead letters.'),
        (6, 'outbox_delivered_events_total', 'counter', 'Events that the subscriber has acknowledged.'),
        (7, 'outbox_last_success_timestamp_seconds', 'gauge', 'When it last did.'),
        (8, 'outbox_blocked', 'gauge', '1 while an open transaction has events.')
    ), samples (position, labels, value) AS (
        SELECT 1, labels || ',state="' || known || '"', (state = known)::integer::numeric
        FROM status, unnest('{active, paused, backing_off, disabled, restored, no_relay}'::text[]) known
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
-- Following single events.

-- Of these numbers, those that each subscriber is still owed, if their topics match. Here and
-- below, whom is one subscriber's id, or null for all.
CREATE FUNCTION outbox.owed(among bigint[], whom bigint, OUT subscriber bigint, OUT numbers int8multirange)
RETURNS SETOF record
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    wanted int8multirange := (SELECT range_agg(int8range(n, n, '[]')) FROM unnest(among) n);
    sorted bigint[] := ARRAY(SELECT unnest(among) ORDER BY 1);
    lowest bigint := lower(wanted);
    highest bigint := upper(wanted) - 1;
BEGIN
    RETURN QUERY
    WITH unread AS MATERIALIZED (
        SELECT origin, outbox.unread(origin) * wanted AS numbers FROM outbox.subscriber
        WHERE whom IS NULL OR id = whom GROUP BY origin
    ), parts (subscriber, numbers) AS (
        -- Those whose bounds have a wanted number between them, found without reading their sets.
        SELECT c.subscriber, c.numbers * wanted FROM outbox.chunk c
        WHERE first <= highest AND last >= lowest
          AND width_bucket(first - 1, sorted) < width_bucket(last, sorted)
        UNION ALL
        SELECT c.subscriber, c.numbers * wanted FROM outbox.change c WHERE kind IN ('add', 'join')
        UNION ALL
        SELECT p.subscriber, multirange(int8range(sequence, sequence, '[]'))
        FROM outbox.parked p WHERE sequence = ANY (among)
        UNION ALL
        SELECT s.id, p.scope * unread.numbers
        FROM outbox.subscriber s JOIN outbox.progress p ON p.subscriber = s.id JOIN unread USING (origin)
    )
    SELECT parts.subscriber, range_agg(span) FROM parts, unnest(parts.numbers) span
    WHERE whom IS NULL OR parts.subscriber = whom GROUP BY 1;
END $$;
COMMENT ON FUNCTION outbox.owed IS 'internal: which of these events each subscriber has yet to get';

CREATE FUNCTION outbox.selected(among bigint[], whom bigint, OUT subscriber bigint,
                                OUT numbers int8multirange, OUT topics text[], OUT filter jsonpath)
RETURNS SETOF record
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    wanted int8multirange := (SELECT range_agg(int8range(n, n, '[]')) FROM unnest(among) n);
BEGIN
    RETURN QUERY
    WITH claims AS (
        SELECT subscriber, numbers * wanted AS numbers,
               max(id) FILTER (WHERE topics IS NOT NULL) OVER (PARTITION BY subscriber ORDER BY id) AS options
        FROM outbox.selection WHERE whom IS NULL OR subscriber = whom
    ), decisions AS (
        SELECT subscriber, n, max(options) AS id
        FROM claims, unnest(numbers) span, generate_series(lower(span), upper(span) - 1) n GROUP BY 1, 2
    )
    SELECT subscriber, d.numbers, topics, filter
    FROM (SELECT subscriber, id, range_agg(int8range(n, n, '[]')) AS numbers FROM decisions GROUP BY 1, 2) d
    JOIN outbox.selection USING (subscriber, id);
END $$;
COMMENT ON FUNCTION outbox.selected IS 'internal: the topics and filter that last decided on these events';

CREATE FUNCTION outbox.filter_rejects(payload jsonb, filter jsonpath) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT outbox.filter_run(payload, filter);
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN false;
END $$;
COMMENT ON FUNCTION outbox.filter_rejects IS 'internal: a filter that raises an error holds the event';

CREATE FUNCTION outbox.first_open(entity text, among int8multirange,
                                  OUT sequence bigint, OUT pid integer, OUT xid xid)
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_first_open';
COMMENT ON FUNCTION outbox.first_open IS
    'internal: the first uncommitted event of an entity, and its transaction';

CREATE TYPE outbox.trace AS (
    event_id uuid, sequence bigint, emitted_at timestamptz, topic text, entity text, subscriber text,
    state text, waiting_for text, attempts integer, next_attempt_at timestamptz, last_status integer,
    last_error text);
COMMENT ON TYPE outbox.trace IS 'a row of outbox_trace';

-- The events must all be of one entity.
CREATE FUNCTION outbox.trace_events(among bigint[], whom bigint = NULL) RETURNS SETOF outbox.trace
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET timezone = 'UTC' AS $$
    WITH events AS MATERIALIZED (
        SELECT *, outbox.lane_key(entity, sequence) AS lane FROM outbox.event WHERE sequence = ANY (among)
    ), relay AS MATERIALIZED (
        SELECT outbox.origin() AS origin, outbox.relay_problem() AS problem,
               outbox.unread(outbox.origin()) AS unread
    ), blocked AS MATERIALIZED (
        SELECT open.sequence,
               coalesce((SELECT format('prepared transaction %L', gid) FROM pg_prepared_xacts
                         WHERE transaction = open.xid),
                        'the open transaction of process ' || open.pid) AS blocker
        FROM relay, LATERAL (SELECT * FROM events WHERE unread @> sequence ORDER BY sequence DESC LIMIT 1) e,
             outbox.first_open(e.entity, unread * outbox.candidates(e.entity)
                                         * multirange(int8range(NULL, e.sequence))) open
    ), standings AS (
        SELECT e.id, e.sequence, e.emitted_at, e.topic, e.entity, s.name,
               CASE WHEN d.discarded THEN 'discarded'
                    WHEN d.sequence IS NOT NULL THEN 'dead'
                    WHEN l.sequence = e.sequence THEN 'retrying'
                    WHEN outbox.topic_matches(e.topic, options.topics) IS NOT TRUE THEN 'not_subscribed'
                    WHEN outbox.filter_rejects(e.payload, options.filter) THEN 'filtered'
                    WHEN owed.subscriber IS NOT NULL THEN 'pending'
                    ELSE 'delivered' END AS state,
               CASE WHEN s.origin <> relay.origin THEN 'outbox_activate: this is a restored copy'
                    WHEN s.paused THEN 'outbox_resume: the subscriber is paused'
                    WHEN p.disabled THEN 'outbox_resume: the subscriber answered 410'
                    WHEN relay.problem IS NOT NULL THEN 'a relay: ' || relay.problem
                    WHEN l.sequence = e.sequence THEN 'its next attempt'
                    WHEN l.sequence IS NOT NULL
                        THEN format('event %s, which is failing: %s',
                                    (SELECT id FROM outbox.event WHERE sequence = l.sequence), l.last_error)
                    WHEN blocked.blocker IS NOT NULL THEN blocked.blocker
                    WHEN p.down OR p.slowed OR p.held_until > statement_timestamp()
                        THEN 'the subscriber to recover: ' || p.last_error
                    ELSE 'its turn' END AS waiting_for,
               CASE WHEN l.sequence = e.sequence THEN l END AS failing, d AS dead
        FROM events e
        CROSS JOIN relay
        CROSS JOIN outbox.subscriber s
        LEFT JOIN blocked ON blocked.sequence < e.sequence
        LEFT JOIN outbox.progress p ON p.subscriber = s.id
        LEFT JOIN outbox.owed(among, whom) ON owed.subscriber = s.id AND owed.numbers @> e.sequence
        LEFT JOIN outbox.selected(among, whom) past ON past.subscriber = s.id AND past.numbers @> e.sequence
        LEFT JOIN outbox.failing_lanes l ON l.subscriber = s.id AND l.key = e.lane
        LEFT JOIN outbox.dead d ON d.subscriber = s.id AND d.sequence = e.sequence
                               AND l.sequence IS DISTINCT FROM e.sequence
        CROSS JOIN LATERAL (SELECT CASE WHEN owed.subscriber IS NULL THEN past.topics ELSE s.topics END,
                                   CASE WHEN owed.subscriber IS NULL THEN past.filter ELSE s.filter END
                           ) options (topics, filter)
        WHERE whom IS NULL OR s.id = whom
    )
    SELECT id, sequence, emitted_at, topic, entity, name, state,
           CASE WHEN state IN ('pending', 'retrying') THEN waiting_for
                WHEN state = 'dead' THEN 'outbox_retry or outbox_discard' END,
           coalesce((dead).attempts, (failing).attempts),
           CASE WHEN state = 'retrying' THEN greatest((failing).due_at, statement_timestamp()) END,
           coalesce((dead).last_status, (failing).last_status),
           coalesce((dead).last_error, (failing).last_error)
    FROM standings ORDER BY sequence, name
$$;
COMMENT ON FUNCTION outbox.trace_events IS 'internal: outbox_trace, by number';

CREATE FUNCTION outbox.trace_chosen(event_id uuid, entity text) RETURNS SETOF outbox.trace
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF event_id IS NULL AND entity IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'outbox_trace needs an event_id or an entity',
            HINT = 'For example: outbox_trace(entity => ''order-881'').';
    END IF;
    RETURN QUERY SELECT * FROM outbox.trace_events(CASE WHEN entity IS NULL
        THEN array_remove(ARRAY[outbox.number_of(event_id)], NULL)
        ELSE ARRAY(SELECT sequence FROM outbox.events_of(trace_chosen.entity)
                   WHERE event_id IS NULL OR id = event_id) END);
END $$;
COMMENT ON FUNCTION outbox.trace_chosen IS 'internal: outbox_trace, with the entity as text';

-- One function rather than two overloads, between which a quoted id would be ambiguous. It runs
-- with the caller's rights: the entity's type may be a domain, whose checks are the caller's code.
CREATE FUNCTION @extschema@.outbox_trace(event_id uuid = NULL, entity anycompatible = NULL::text)
RETURNS SETOF outbox.trace
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM outbox.trace_chosen(event_id, outbox.entity_text(entity))
$$;
COMMENT ON FUNCTION @extschema@.outbox_trace IS
    'where an event, or each of an entity, stands with each subscriber, and what it waits for';
-- Retrying, skipping and discarding events that fail.

CREATE FUNCTION outbox.retry(subscriber bigint, among int8range) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.keep_events();
    INSERT INTO outbox.change (subscriber, kind, numbers) VALUES (subscriber, 'retry', multirange(among));
    WITH revived AS (
        DELETE FROM outbox.dead
        WHERE subscriber = retry.subscriber AND among @> sequence AND NOT discarded RETURNING sequence
    ), added AS (
        INSERT INTO outbox.change (subscriber, kind, numbers)
        SELECT retry.subscriber, 'add', range_agg(int8range(sequence, sequence, '[]'))
        FROM revived GROUP BY sequence / 8192 ORDER BY sequence / 8192
    )
    SELECT count(*) FROM outbox.failure_rows WHERE subscriber = retry.subscriber AND among @> sequence;
$$;
COMMENT ON FUNCTION outbox.retry IS 'internal: outbox_retry, by number';

CREATE FUNCTION @extschema@.outbox_retry(name text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.retry(id, '(,)') FROM outbox.find_subscriber(name)
$$;
COMMENT ON FUNCTION @extschema@.outbox_retry(text) IS
    'tries a subscriber''s failing and dead events now, and returns how many there are';

CREATE FUNCTION @extschema@.outbox_retry(name text, event_id uuid) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.retry(id, outbox.only_event(event_id)) FROM outbox.find_subscriber(name)
$$;
COMMENT ON FUNCTION @extschema@.outbox_retry(text, uuid) IS
    'tries one failing or dead event now; returns 0 if it is neither';

CREATE FUNCTION @extschema@.outbox_skip(name text, event_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s outbox.subscriber := outbox.find_subscriber(name);
    number bigint := lower(outbox.only_event(event_id));
    standing outbox.trace;
BEGIN
    PERFORM outbox.keep_events();
    SELECT * INTO standing FROM outbox.trace_events(ARRAY[number], s.id);
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('event %s does not exist', event_id),
            HINT = 'It may be uncommitted, erased, or older than outbox.retention.';
    ELSIF standing.state NOT IN ('pending', 'retrying', 'dead', 'discarded') THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('event %s is not waiting for subscriber "%s"', event_id, name),
                  DETAIL = format('Its state is %s.', standing.state),
                  HINT = 'outbox.failures lists the events that hold their entities back.';
    END IF;

    INSERT INTO outbox.dead (sequence, subscriber, attempts, last_status, last_error, last_response)
    VALUES (number, s.id, coalesce(standing.attempts, 0), standing.last_status,
            coalesce(standing.last_error, 'skipped'),
            (SELECT last_response FROM outbox.lane l
             WHERE subscriber = s.id AND key = outbox.lane_key(standing.entity, number)
               AND l.sequence = number))
    ON CONFLICT (sequence, subscriber) DO UPDATE SET discarded = false WHERE standing.state = 'retrying';

    -- Even if it was dead already, since a replay may have queued it twice.
    INSERT INTO outbox.change (subscriber, kind, numbers)
    VALUES (s.id, 'drop', multirange(int8range(number, number, '[]')));
END $$;
COMMENT ON FUNCTION @extschema@.outbox_skip IS
    'makes an undelivered event a dead letter, so that its entity moves on';

-- The change has housekeeping come back for the events.
CREATE FUNCTION outbox.discard(subscriber bigint, among int8range) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO outbox.change (kind) VALUES ('reload');
    WITH forgotten AS (
        UPDATE outbox.dead SET discarded = true, last_response = NULL
        WHERE subscriber = discard.subscriber AND among @> sequence AND NOT discarded RETURNING 1)
    SELECT count(*) FROM forgotten;
$$;
COMMENT ON FUNCTION outbox.discard IS 'internal: outbox_discard, by number';

CREATE FUNCTION @extschema@.outbox_discard(name text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.discard(id, '(,)') FROM outbox.find_subscriber(name)
$$;
COMMENT ON FUNCTION @extschema@.outbox_discard(text) IS
    'forgets a subscriber''s dead letters, and returns how many';

CREATE FUNCTION @extschema@.outbox_discard(name text, event_id uuid) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.discard(id, outbox.only_event(event_id)) FROM outbox.find_subscriber(name)
$$;
COMMENT ON FUNCTION @extschema@.outbox_discard(text, uuid) IS
    'forgets one dead letter; returns 0 if the event is none';
-- Sending retained events: for outbox_replay, and for a subscription with since.

-- Adds retained events to the end of a subscriber's backlog, but for those among the excepted numbers.
-- Returns how many it added.
CREATE FUNCTION outbox.send_again(s outbox.subscriber, since timestamptz, until timestamptz,
                                  entity text = NULL, excepted int8multirange = '{}') RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan
SET jit = off SET timezone = 'UTC' AS $$
DECLARE
    origins integer[] := outbox.own_origins() || s.origin;
    among int8multirange := outbox.numbers_between(since, until) - excepted;
    total bigint;
BEGIN
    IF entity IS NOT NULL THEN
        among := among * outbox.candidates(entity);
    END IF;
    WITH chosen AS (
        SELECT e.sequence FROM unnest(among) span, LATERAL (
            SELECT sequence FROM outbox.event e
            WHERE sequence >= lower(span) AND sequence < upper(span)
              AND emitted_at BETWEEN since AND until AND origin = ANY (origins)
              AND (send_again.entity IS NULL OR e.entity = send_again.entity)
              AND ('*' = ANY (s.topics) OR outbox.topic_matches(topic, s.topics))
              AND (s.filter IS NULL OR outbox.filter_matches(payload, s.filter))
            ORDER BY sequence OFFSET 0) e
    ), added AS (
        INSERT INTO outbox.change (subscriber, kind, numbers)
        SELECT s.id, 'add', range_agg(int8range(sequence, sequence, '[]'))
        FROM chosen GROUP BY sequence / 8192 ORDER BY sequence / 8192
        RETURNING numbers
    ), revived AS (
        DELETE FROM outbox.dead d USING added, unnest(numbers) span
        WHERE d.sequence >= lower(span) AND d.sequence < upper(span) AND d.subscriber = s.id
    )
    SELECT coalesce(sum(outbox.cardinality(numbers)), 0) INTO total FROM added;
    RETURN total;
END $$;
COMMENT ON FUNCTION outbox.send_again IS 'internal: owes retained events to a subscriber';

CREATE FUNCTION outbox.replay(name text, since timestamptz, until timestamptz, entity text)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s outbox.subscriber := outbox.find_subscriber(name);
BEGIN
    PERFORM outbox.require('since', since), outbox.require('until', until), outbox.keep_events();
    IF since > until THEN
        RAISE invalid_parameter_value USING MESSAGE = 'since is later than until',
            HINT = 'until is now, unless you pass it.';
    END IF;
    RETURN outbox.send_again(s, since, until, entity);
END $$;
COMMENT ON FUNCTION outbox.replay IS 'internal: outbox_replay, with the entity as text';

-- With the caller's rights, for the same reason as outbox_trace.
CREATE FUNCTION @extschema@.outbox_replay(name text, since timestamptz,
                                          until timestamptz = clock_timestamp(),
                                          entity anycompatible = NULL::text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.replay(name, since, until, outbox.entity_text(entity))
$$;
COMMENT ON FUNCTION @extschema@.outbox_replay IS
    'sends retained events again, with their ids, and returns how many';
-- An admin may delete events at any time. The relay is then asked to forget them.

CREATE FUNCTION outbox.note_erasure() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        INSERT INTO outbox.change (kind, numbers)
        SELECT 'drop', range_agg(int8range(sequence, sequence, '[]'))
        FROM erased GROUP BY sequence / 65536;
    ELSE
        INSERT INTO outbox.change (kind, numbers)
        SELECT 'drop', multirange(int8range(NULL, max(sequence), '[]'))
        FROM outbox.event HAVING max(sequence) IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION outbox.note_erasure IS 'internal: has the relay forget deleted events';

CREATE TRIGGER note_delete AFTER DELETE ON outbox.event REFERENCING OLD TABLE AS erased
    EXECUTE FUNCTION outbox.note_erasure();
CREATE TRIGGER note_truncate BEFORE TRUNCATE ON outbox.event EXECUTE FUNCTION outbox.note_erasure();
COMMENT ON TRIGGER note_delete ON outbox.event IS 'erasure: their failures go, their entities move on';
COMMENT ON TRIGGER note_truncate ON outbox.event IS 'erasure of everything';
-- Events from a table's changes. All of these run with the caller's rights.

-- EXECUTE on this is as good as EXECUTE on outbox_emit, and is granted with it.
CREATE FUNCTION outbox.capture() RETURNS trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_capture_trigger';
COMMENT ON FUNCTION outbox.capture IS 'internal: the trigger that outbox_capture puts on a table';

-- The caller owns the table. A second call replaces the first one's options.
CREATE FUNCTION @extschema@.outbox_capture(
    tbl regclass, topic text DEFAULT NULL, columns text[] DEFAULT NULL, exclude text[] DEFAULT NULL)
RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_capture';
COMMENT ON FUNCTION @extschema@.outbox_capture(regclass, text, text[], text[]) IS
    'emits TOPIC.inserted, TOPIC.updated and TOPIC.deleted for each changed row of the table';

CREATE FUNCTION @extschema@.outbox_uncapture(tbl regclass) RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_uncapture';
COMMENT ON FUNCTION @extschema@.outbox_uncapture(regclass) IS
    'undoes outbox_capture; does nothing if the table is not captured';

CREATE FUNCTION outbox.capture_follow_rename() RETURNS event_trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_capture_follow_rename';
COMMENT ON FUNCTION outbox.capture_follow_rename IS
    'internal: gives capture triggers the new name of a renamed column';

-- Any of these commands can rename a table's column, whatever kind of object it claims to alter.
CREATE EVENT TRIGGER outbox_capture_follow_rename ON ddl_command_end
WHEN TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER FOREIGN TABLE')
EXECUTE FUNCTION outbox.capture_follow_rename();
ALTER EVENT TRIGGER outbox_capture_follow_rename ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_capture_follow_rename IS
    'keeps a captured table''s lists of columns right when a column is renamed';
-- For a consumer that runs on PostgreSQL too. Nothing here needs the preload.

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

-- A second caller with the same id waits for the first one's transaction, and gets true only if
-- that rolls back.
CREATE FUNCTION @extschema@.outbox_inbox(consumer text, event_id text) RETURNS boolean
LANGUAGE c VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_inbox';
COMMENT ON FUNCTION @extschema@.outbox_inbox(text, text) IS
    'true the first time that this consumer sees this event; rolls back with the caller';

-- Never NULL. Only a bad secret raises an error.
CREATE FUNCTION @extschema@.outbox_verify(secret text, headers jsonb, body text) RETURNS boolean
LANGUAGE c VOLATILE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_verify';
COMMENT ON FUNCTION @extschema@.outbox_verify(text, jsonb, text) IS
    'whether a request has a valid Standard Webhooks signature, made within five minutes of now';
-- Nothing is open until it is granted. This file comes last, so that it sees every object.

-- A role holds a level if it may select that column. Being a privilege, the fact survives a dump,
-- a renamed role and DROP OWNED with no help from us.
CREATE VIEW outbox.level AS SELECT true AS emit, true AS inbox, true AS monitor, true AS admin;
COMMENT ON VIEW outbox.level IS 'internal: its column privileges record who holds which level';

-- What each level gives. TRIGGER and REFERENCES are in none: they would let a user's code run with
-- our rights. An admin may insert so that it can restore a dump.
CREATE FUNCTION outbox.privileges(OUT level text, OUT privilege text) RETURNS SETOF record
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH members AS (
        SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
          AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'outbox')
    ), functions AS (
        SELECT p.oid::regprocedure AS function, proname, pronamespace = 'outbox'::regnamespace AS internal
        FROM pg_proc p JOIN members ON classid = 'pg_proc'::regclass AND objid = p.oid
    ), gifts (level, privilege) AS (
        SELECT level, 'EXECUTE ON FUNCTION ' || function
        FROM functions JOIN (VALUES
            ('emit', '{outbox_emit, outbox_capture, outbox_uncapture, capture}'::name[]),
            ('inbox', '{outbox_inbox, outbox_verify}'),
            ('monitor', '{outbox_metrics, outbox_trace, outbox_wait, status_rows, trace_chosen,
                          entity_text}'),
            ('admin', '{new_secret, origin, cardinality, replay}')) v (level, names) ON proname = ANY (names)
        UNION
        SELECT 'admin', 'EXECUTE ON FUNCTION ' || function FROM functions WHERE NOT internal
        UNION
        SELECT 'admin', CASE relkind WHEN 'S' THEN 'SELECT, UPDATE ON SEQUENCE '
                                     ELSE 'SELECT, INSERT, DELETE, TRUNCATE ON ' END || c.oid::regclass
        FROM pg_class c JOIN members ON classid = 'pg_class'::regclass AND objid = c.oid
        WHERE relkind IN ('r', 'S')
        UNION
        VALUES ('monitor', 'SELECT ON outbox.status, outbox.failures'),
               ('admin', 'UPDATE ON outbox.subscriber'),
               ('emit', 'USAGE ON SCHEMA outbox'), ('monitor', 'USAGE ON SCHEMA outbox')
    )
    SELECT * FROM gifts UNION SELECT 'admin', privilege FROM gifts
$$;
COMMENT ON FUNCTION outbox.privileges IS 'internal: what GRANT gives for each level';

CREATE PROCEDURE outbox.set_level(role name, level text, granted boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role_id oid := (SELECT oid FROM pg_roles WHERE rolname = role);
    wanted text := lower(btrim(level));
    held text[];
    statement text;
BEGIN
    PERFORM outbox.require('role', role), outbox.require('level', level);
    IF wanted NOT IN ('emit', 'inbox', 'monitor', 'admin') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no level "%s"', level),
            HINT = 'The levels are emit, inbox, monitor and admin.';
    ELSIF role_id IS NULL AND role <> 'public' THEN
        RAISE undefined_object USING MESSAGE = format('role "%s" does not exist', role),
            HINT = 'Create the role first, or pass its name as pg_roles shows it, with no double quotes.';
    ELSIF role_id = (SELECT extowner FROM pg_extension WHERE extname = 'outbox') THEN
        RETURN;
    END IF;

    -- Two GRANTs on one object at the same time would fail.
    LOCK TABLE outbox.adoption IN SHARE UPDATE EXCLUSIVE MODE;
    EXECUTE format(CASE WHEN granted THEN 'GRANT SELECT (%I) ON outbox.level TO %I'
                        ELSE 'REVOKE SELECT (%I) ON outbox.level FROM %I' END, wanted, role);
    held := ARRAY(SELECT attname FROM pg_attribute, aclexplode(attacl)
                  WHERE attrelid = 'outbox.level'::regclass AND grantee = coalesce(role_id, 0));

    -- What another of the role's levels gives too, it keeps.
    FOR statement IN
        SELECT format(CASE WHEN bool_or(p.level = ANY (held)) THEN 'GRANT %s TO %I'
                           ELSE 'REVOKE %s FROM %I' END, privilege, role)
        FROM outbox.privileges() p GROUP BY privilege HAVING bool_or(p.level = wanted)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON PROCEDURE outbox.set_level IS 'internal: gives a level to a role, or takes it away';

CREATE FUNCTION @extschema@.outbox_grant(role name, level text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    CALL outbox.set_level(role, level, true)
$$;
COMMENT ON FUNCTION @extschema@.outbox_grant IS 'gives a role a level: emit, inbox, monitor or admin';

CREATE FUNCTION @extschema@.outbox_revoke(role name, level text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    CALL outbox.set_level(role, level, false)
$$;
COMMENT ON FUNCTION @extschema@.outbox_revoke IS 'takes a level away from a role';

-- Take back what PUBLIC has by default, and whatever ALTER DEFAULT PRIVILEGES gave.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'pg_proc'::regclass, oid, 'ROUTINE ' || oid::regprocedure, proowner,
                     coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
              UNION ALL
              SELECT 'pg_class', oid, oid::regclass::text, relowner, relacl FROM pg_class
              UNION ALL
              SELECT 'pg_namespace', oid, 'SCHEMA outbox', nspowner, nspacl FROM pg_namespace
             ) objects (classid, objid, object, owner, acl)
        JOIN pg_depend USING (classid, objid), aclexplode(acl)
        WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND grantee <> owner
          AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'outbox')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
