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
