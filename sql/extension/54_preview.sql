-- Showing a request without sending it.

-- A template can compare times with and without a zone, so this runs in UTC, as the relay does.
CREATE FUNCTION outbox.preview(subscriber bigint, sequence bigint, OUT url text, OUT headers jsonb, OUT body text)
LANGUAGE c STABLE STRICT SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
AS 'MODULE_PATHNAME', 'outbox_preview';
COMMENT ON FUNCTION outbox.preview IS 'internal: outbox_preview, by id and number';

CREATE FUNCTION @extschema@.outbox_preview(name text, event_id uuid, OUT url text, OUT headers jsonb, OUT body text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s outbox.subscriber := outbox.find_subscriber(name);
    number bigint := lower(outbox.only_event(event_id));
BEGIN
    -- As if it were addressed to the subscriber, so that only the tenant counts.
    -- The error is the same for another tenant's event as for one that does not exist.
    SELECT p.* INTO url, headers, body FROM outbox.event e, outbox.preview(s.id, e.sequence) p
    WHERE e.sequence = number AND outbox.matches(s.id, e.origin, s.tenant, '{}', e.origin, e.topic, e.tenant, s.id);
    IF body IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('event %s does not exist', event_id),
            HINT = 'It may be erased, older than outbox.retention, in another open transaction, or not of this subscriber''s tenant.';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.outbox_preview IS
    'shows the request that an event would make, without its secrets, and sends nothing';
