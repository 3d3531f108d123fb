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
