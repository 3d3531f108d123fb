-- Refuses the DDL on our own tables that could lose events.

-- It sets no search_path, because it must resolve the command's names just as the command will.
CREATE FUNCTION outbox.guard_tables() RETURNS event_trigger
LANGUAGE c
AS 'MODULE_PATHNAME', 'outbox_guard_tables';
COMMENT ON FUNCTION outbox.guard_tables IS 'internal: refuses DDL that the emit or the relay would ignore or not survive';

CREATE EVENT TRIGGER outbox_guard_tables ON ddl_command_start EXECUTE FUNCTION outbox.guard_tables();
ALTER EVENT TRIGGER outbox_guard_tables ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_guard_tables IS 'keeps the tables in schema outbox as the extension made them';
