-- 0.1.0 recorded no acknowledgements. It took an event as delivered if the topics and filter of the
-- time chose it, and it had left the backlog. Those events are recorded now, with no time.

-- A row of outbox.selection with no topics belongs to the row before it.
CREATE TEMPORARY TABLE claims AS
SELECT subscriber, options, range_agg(span) AS numbers
FROM (SELECT subscriber, numbers,
             max(id) FILTER (WHERE topics IS NOT NULL) OVER (PARTITION BY subscriber ORDER BY id) AS options
      FROM outbox.selection) s, unnest(numbers) span
GROUP BY 1, 2;
CREATE INDEX ON pg_temp.claims (subscriber, options);

CREATE TEMPORARY TABLE piles AS
SELECT topic, outbox.block(sequence), range_agg(int8range(sequence, sequence, '[]')) AS numbers,
       convert_to(topic, getdatabaseencoding()) AS bytes
FROM outbox.event GROUP BY 1, 2;
CREATE INDEX ON pg_temp.piles (bytes);
ANALYZE pg_temp.claims, pg_temp.piles;

-- A function, so that the filters run in UTC as the relay ran them
CREATE FUNCTION pg_temp.record_deliveries() RETURNS void LANGUAGE sql SET timezone = 'UTC' SET jit = off AS $$
WITH unsent AS MATERIALIZED (
    SELECT subscriber, range_agg(span) AS numbers FROM (
        SELECT subscriber, unnest(numbers) FROM outbox.chunk
        UNION ALL SELECT subscriber, unnest(numbers) FROM outbox.change WHERE kind IN ('add', 'join')
        UNION ALL SELECT subscriber, int8range(sequence, sequence, '[]') FROM outbox.parked
        UNION ALL SELECT subscriber, int8range(sequence, sequence, '[]') FROM outbox.dead
        UNION ALL SELECT id, unnest(scope * outbox.unread(origin))
                  FROM outbox.subscriber JOIN outbox.progress ON subscriber = id) parts (subscriber, span)
    GROUP BY 1
), decided AS MATERIALIZED (
    SELECT c.subscriber, topics, filter,
           c.numbers - coalesce(unsent.numbers, '{}')
                     - (SELECT coalesce(range_agg(span), '{}') FROM pg_temp.claims later, unnest(later.numbers) span
                        WHERE later.subscriber = c.subscriber AND later.options > c.options) AS numbers
    FROM pg_temp.claims c
    JOIN outbox.selection s ON (s.subscriber, s.id) = (c.subscriber, c.options)
    LEFT JOIN unsent ON unsent.subscriber = c.subscriber
), delivered AS (
    SELECT subscriber, block, range_agg(passed.span) AS numbers
    FROM decided d, unnest(topics) pattern, convert_to(split_part(pattern, '*', 1), getdatabaseencoding()) prefix,
         LATERAL (SELECT * FROM pg_temp.piles
                  WHERE bytes BETWEEN prefix AND prefix || decode(repeat('ff', 255), 'hex')
                    AND outbox.topic_matches(topic, ARRAY[pattern]) OFFSET 0) pile,
         unnest(pile.numbers * d.numbers) span,
         LATERAL (SELECT span WHERE filter IS NULL
                  UNION ALL
                  SELECT int8range(sequence, sequence, '[]') FROM outbox.event
                  WHERE filter IS NOT NULL AND sequence >= lower(span) AND sequence < upper(span)
                    AND outbox.filter_run(payload, filter) OFFSET 0) passed
    GROUP BY 1, 2
)
INSERT INTO outbox.acknowledgement
SELECT lower(numbers), now() + row_number() OVER () * interval '1 microsecond', upper(numbers) - 1,
       ARRAY[subscriber], '{NULL}', ARRAY[numbers]
FROM delivered;
$$;
SELECT pg_temp.record_deliveries();
DROP FUNCTION pg_temp.record_deliveries;

INSERT INTO outbox.former_options
SELECT * FROM (SELECT subscriber, lead(lower(numbers)) OVER (PARTITION BY subscriber ORDER BY id) - 1 AS until,
                      topics, filter
               FROM outbox.selection WHERE topics IS NOT NULL ORDER BY id) s
WHERE until > 0 ON CONFLICT DO NOTHING;

DROP TABLE pg_temp.piles;
