-- An admin may delete events at any time. The relay is then asked to forget them.

CREATE FUNCTION outbox.note_erasure() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        INSERT INTO outbox.change (kind, numbers)
        SELECT 'erase', range_agg(int8range(sequence, sequence, '[]'))
        FROM erased GROUP BY outbox.block(sequence);
    ELSE
        INSERT INTO outbox.change (kind, numbers)
        SELECT 'erase', multirange(int8range(0, max(sequence), '[]'))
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
