-- Compares the application's facts with what the receiver saw. It reads nothing of the extension's.

-- An event in a request. Times are the receiver's ticks; "accepted" is when it sent its 200.
CREATE UNLOGGED TABLE arrival (
    subscriber text COLLATE "C",
    arrived    bigint,
    place      integer,
    accepted   bigint,
    id         uuid,
    topic      text COLLATE "C",
    entity     text COLLATE "C",
    sequence   bigint,
    turn       bigint,
    length     integer,
    content    integer,
    tenant     text COLLATE "C"
);

CREATE INDEX ON fact (xid);
CREATE INDEX ON fact (turn);

CREATE FUNCTION may_see(s subscription, f fact) RETURNS boolean LANGUAGE sql AS $$
    SELECT (s.tenant = '*' OR s.tenant IS NOT DISTINCT FROM f.tenant) AND coalesce(f.addressee, s.name) = s.name
$$;

-- A captured change has its turn inside the row, where the filters do not look.
CREATE FUNCTION wants(s subscription, f fact) RETURNS boolean LANGUAGE sql AS $$
    SELECT f.addressee IS NOT NULL
        OR starts_with(f.topic, s.topic_prefix)
           AND (s.turns_mod = 1 OR f.turn % s.turns_mod = 0 AND NOT starts_with(f.topic, 'item.'))
$$;

-- A row for each broken promise to one subscriber.
CREATE FUNCTION violations(s subscription) RETURNS TABLE (kind text, id uuid, detail text)
LANGUAGE sql SET enable_nestloop = off SET enable_mergejoin = off AS $$
    WITH attempt AS MATERIALIZED (SELECT * FROM arrival WHERE subscriber = s.name),

    -- The facts of its time, or each guest would cost a pass over all of them.
    timely AS MATERIALIZED (
        SELECT * FROM fact
        WHERE xid BETWEEN pg_snapshot_xmin(s.opened) AND pg_snapshot_xmax(s.settled)
           OR turn BETWEEN (SELECT min(turn) FROM attempt) AND (SELECT max(turn) FROM attempt)),

    -- An event lets its entity move on once it is accepted, or has been refused max_attempts times.
    seen AS MATERIALIZED (
        SELECT id, min(accepted) AS accepted, min(sequence) AS sequence,
               least(min(accepted), (array_agg(arrived ORDER BY arrived))[s.max_attempts]) AS released,
               min(content) <> max(content) AS changed
        FROM attempt GROUP BY id),

    waived AS (SELECT id, bool_or(forgiven) AS forgiven FROM waiver
               WHERE coalesce(subscriber, s.name) = s.name GROUP BY id),

    due AS MATERIALIZED (
        SELECT f.id, f.turn, f.tenant, f.entity, f.xid, accepted, released, sequence, forgiven
        FROM timely f LEFT JOIN seen USING (id) LEFT JOIN waived USING (id)
        WHERE may_see(s, f) AND wants(s, f) AND NOT pg_visible_in_snapshot(xid, s.opened)),

    pair AS MATERIALIZED (
        SELECT id, entity, sequence, released, lag(id) OVER w AS before,
               lag(sequence) OVER w AS before_sequence, lag(released) OVER w AS before_released
        FROM due WHERE entity IS NOT NULL AND forgiven IS NULL
        WINDOW w AS (PARTITION BY tenant, entity ORDER BY turn))

    SELECT 'lost', id, format('entity %s, turn %s', entity, turn) FROM due
    WHERE accepted IS NULL AND forgiven IS NOT TRUE AND pg_visible_in_snapshot(xid, s.settled)
    UNION ALL
    SELECT CASE WHEN f.id IS NULL THEN 'ghost' WHEN NOT may_see(s, f) THEN 'leaked'
                WHEN wants(s, f) THEN 'changed' ELSE 'unwanted' END,
           id, a::text
    FROM attempt a LEFT JOIN timely f USING (id)
    WHERE f.id IS NULL OR NOT may_see(s, f) OR NOT wants(s, f)
       OR (a.topic, a.tenant, a.entity, a.turn, a.length)
          IS DISTINCT FROM (f.topic, f.tenant, f.entity, f.turn, f.length)
    UNION ALL
    SELECT 'changed', id, 'a repeat differs' FROM seen WHERE changed
    UNION ALL
    SELECT 'out of order', id, format('sequence %s follows %s', sequence, before_sequence) FROM pair
    WHERE sequence <= before_sequence
    UNION ALL
    -- Every attempt counts, even a refused one, unless the event before it is in the same request.
    SELECT 'out of order', id, format('%s came before %s was done', a, before)
    FROM pair JOIN attempt a USING (id)
    WHERE before IS NOT NULL AND (before_released < a.arrived) IS NOT TRUE
      AND NOT EXISTS (SELECT FROM attempt mate
                      WHERE mate.id = before AND mate.arrived = a.arrived AND mate.place < a.place)
$$;

-- A row for each entity of which a subscriber behind the faulty network accepted events again.
CREATE FUNCTION remote_repeats(after_turn bigint, last_turn bigint)
RETURNS TABLE (repeats bigint, detail text) LANGUAGE sql AS $$
    SELECT count(*), format('%s, %s: %s', subscriber, entity,
                            string_agg(format('turn %s again after %s ms', turn, gap / 1000), ', ' ORDER BY arrived))
    FROM (SELECT subscriber, entity, turn, arrived,
                 arrived - lag(arrived) OVER (PARTITION BY subscriber, id ORDER BY arrived) AS gap
          FROM arrival
          WHERE subscriber IN (SELECT name FROM subscription WHERE name LIKE 'remote%')
            AND accepted IS NOT NULL AND turn > after_turn AND turn <= last_turn) acceptances
    WHERE gap IS NOT NULL
    GROUP BY subscriber, entity
$$;
