-- Brings the relay's tables from 0.1.0 to the layout of 12_ledger.sql.

CREATE INDEX subscriber_origin ON outbox.subscriber (origin);
COMMENT ON INDEX outbox.subscriber_origin IS 'finds restored subscribers';

ALTER TABLE outbox.cursor ADD unswept int8multirange NOT NULL DEFAULT '{[0,)}';
COMMENT ON COLUMN outbox.cursor.unswept IS 'the numbers that expiry has yet to look at';

ALTER TABLE outbox.progress RENAME held_until TO retry_after_until;
ALTER TABLE outbox.progress ADD unrouted int8multirange, ADD covered int8multirange,
    ADD latency bigint, ADD width integer, ADD gap bigint,
    ADD slow boolean NOT NULL DEFAULT false, ADD short_of text, ADD generation bigint DEFAULT 0,
    DROP CONSTRAINT progress_pkey, ADD PRIMARY KEY (subscriber, generation);
COMMENT ON COLUMN outbox.progress.unrouted IS 'the numbers that it has yet to go through; NULL if it keeps up with the cursor';
COMMENT ON COLUMN outbox.progress.covered IS 'the numbers that the subscription covered when it was made';
COMMENT ON COLUMN outbox.progress.latency IS 'how long its replies take, in microseconds, if that is long';
COMMENT ON COLUMN outbox.progress.width IS 'how many requests it can take at once, if they are few';
COMMENT ON COLUMN outbox.progress.gap IS 'the microseconds between requests that keep it from answering 429';
COMMENT ON COLUMN outbox.progress.short_of IS 'what it waits for that all share: socket or memory';

-- A subscriber whose join is pending has yet to go through the numbers of the join.
UPDATE outbox.progress p
SET covered = scope + (SELECT coalesce(range_agg(span), '{}') FROM pg_temp.claims c, unnest(numbers) span
                       WHERE c.subscriber = p.subscriber),
    unrouted = scope * (SELECT range_agg(span) + outbox.unread(s.origin) FROM outbox.change c, unnest(numbers) span
                        WHERE c.subscriber = p.subscriber AND kind = 'join')
FROM outbox.subscriber s WHERE s.id = p.subscriber;
DROP TABLE pg_temp.claims;

CREATE FUNCTION pg_temp.split(numbers int8multirange, OUT block bigint, OUT part int8multirange)
RETURNS SETOF record LANGUAGE sql AS $$
    SELECT block, range_agg(span * int8range(block * 8192, (block + 1) * 8192))
    FROM unnest(numbers) span, generate_series(outbox.block(lower(span)), outbox.block(upper(span) - 1)) block
    GROUP BY 1
$$;

-- A chunk now stays within a block, and has only events with a matching topic.
CREATE TEMPORARY TABLE chunks AS
SELECT subscriber, row_number() OVER (PARTITION BY subscriber ORDER BY c.id, block) AS id, part
FROM outbox.chunk c JOIN outbox.subscriber s ON s.id = subscriber,
     pg_temp.split(CASE WHEN exact THEN numbers ELSE (
         SELECT range_agg(int8range(sequence, sequence, '[]')) FROM unnest(numbers) span, outbox.event
         WHERE sequence >= lower(span) AND sequence < upper(span) AND outbox.topic_matches(topic, topics)) END);
DELETE FROM outbox.chunk;
ALTER TABLE outbox.chunk DROP exact, ADD block bigint GENERATED ALWAYS AS (outbox.block(lower(numbers))) STORED;
INSERT INTO outbox.chunk (subscriber, id, numbers) TABLE pg_temp.chunks;
DROP TABLE pg_temp.chunks;
CREATE INDEX chunk_block ON outbox.chunk (block);
COMMENT ON TABLE outbox.chunk IS 'internal: a subscriber''s backlog, to be sent in order of id';
COMMENT ON INDEX outbox.chunk_block IS 'finds who still needs an event';

-- So does a change that adds events. Two kinds are named apart when they concern all subscribers.
WITH old AS (DELETE FROM outbox.change RETURNING *)
INSERT INTO outbox.change (origin, subscriber, kind, numbers)
SELECT origin, subscriber,
       CASE WHEN subscriber IS NULL THEN CASE kind WHEN 'drop' THEN 'erase' ELSE 'sweep' END
            WHEN kind = 'drop' THEN 'skip' ELSE kind END,
       coalesce(part, numbers * '{[0,)}')
FROM old LEFT JOIN pg_temp.split(CASE WHEN kind = 'add' THEN numbers END) ON true
WHERE NOT (kind IN ('add', 'drop') AND isempty(numbers))
ORDER BY id, block;
DROP FUNCTION pg_temp.split;
COMMENT ON COLUMN outbox.change.subscriber IS 'NULL for the kinds that concern all: erase and sweep';
COMMENT ON COLUMN outbox.change.kind IS 'join, reload, match, retry, resume, add, skip, erase or sweep';

ALTER TABLE outbox.lane ALTER sequence DROP NOT NULL, ADD saved_at timestamptz DEFAULT now(),
    DROP CONSTRAINT lane_pkey, ADD PRIMARY KEY (subscriber, key, saved_at);
ALTER TABLE outbox.lane ALTER saved_at DROP DEFAULT;
ALTER TABLE outbox.parked DROP CONSTRAINT parked_pkey, ADD PRIMARY KEY (subscriber, lane, place, sequence);

CREATE INDEX dead_subscriber ON outbox.dead (subscriber, sequence);
COMMENT ON INDEX outbox.dead_subscriber IS 'finds the dead letters of one of many subscribers';
