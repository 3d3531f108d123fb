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
