-- How captures follow DDL. This runs for every role, with that role's rights.

-- It sets no search_path, because it must resolve the command's names just as the command does.
CREATE FUNCTION outbox.capture_follow_ddl() RETURNS event_trigger
LANGUAGE c
AS 'MODULE_PATHNAME', 'outbox_capture_follow_ddl';
COMMENT ON FUNCTION outbox.capture_follow_ddl IS
    'internal: emits the events of DDL that changes a captured table''s rows, or refuses it';

CREATE EVENT TRIGGER outbox_capture_before_ddl ON ddl_command_start EXECUTE FUNCTION outbox.capture_follow_ddl();
CREATE EVENT TRIGGER outbox_capture_before_rewrite ON table_rewrite EXECUTE FUNCTION outbox.capture_follow_ddl();
CREATE EVENT TRIGGER outbox_capture_after_drop ON sql_drop EXECUTE FUNCTION outbox.capture_follow_ddl();
CREATE EVENT TRIGGER outbox_capture_after_ddl ON ddl_command_end EXECUTE FUNCTION outbox.capture_follow_ddl();
ALTER EVENT TRIGGER outbox_capture_before_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER outbox_capture_before_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER outbox_capture_after_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER outbox_capture_after_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_capture_before_ddl IS 'emits the rows of a dropped table, and notes what may be altered';
COMMENT ON EVENT TRIGGER outbox_capture_before_rewrite IS 'reads a captured table''s rows before they are replaced';
COMMENT ON EVENT TRIGGER outbox_capture_after_drop IS 'keeps a captured table''s primary key and tenant column';
COMMENT ON EVENT TRIGGER outbox_capture_after_ddl IS 'emits the rows that DDL has changed, and completes new captures and partitions';
