-- This file comes last, so that it sees every object.

CALL outbox.close_objects('{}');
SELECT outbox.warn_unless_preloaded();
