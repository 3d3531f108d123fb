-- For a consumer that runs on PostgreSQL too. Nothing here needs shared_preload_libraries.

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
