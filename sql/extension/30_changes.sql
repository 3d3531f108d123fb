-- Asking the relay for a change, and seeing how far it has read.

CREATE FUNCTION outbox.announce_change() RETURNS trigger
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_announce_change';
COMMENT ON FUNCTION outbox.announce_change IS 'internal: tells the relay to watch outbox.change';

CREATE TRIGGER announce AFTER INSERT ON outbox.change FOR EACH ROW EXECUTE FUNCTION outbox.announce_change();
ALTER TABLE outbox.change ENABLE ALWAYS TRIGGER announce;
COMMENT ON TRIGGER announce ON outbox.change IS 'wakes the relay';

CREATE FUNCTION outbox.hold_off_expiry(hold boolean) RETURNS void
LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'outbox_hold_off_expiry';
COMMENT ON FUNCTION outbox.hold_off_expiry IS
    'internal: call with true before choosing old events, and with false once a change claims them';

CREATE FUNCTION outbox.unread(origin integer) RETURNS int8multirange
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
