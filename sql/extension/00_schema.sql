\echo Use "CREATE EXTENSION outbox" to load this file. \quit

-- Others may create in the target schema, and a closer overload there would beat pg_catalog's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE SCHEMA outbox;
COMMENT ON SCHEMA outbox IS 'the tables, views and internal functions of the outbox extension';

-- An installation's identity is the body of a function: pg_upgrade and physical replication carry
-- that, but a dump and logical replication do not.
CREATE PROCEDURE outbox.renew_identity()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION outbox.identity() RETURNS integer LANGUAGE sql STABLE '
        'SET search_path = pg_catalog, pg_temp AS %L',
        format('SELECT %L::integer', ('x' || left(gen_random_uuid()::text, 8))::bit(32)::integer));
END $$;
COMMENT ON PROCEDURE outbox.renew_identity IS 'internal: makes this a new installation';

CALL outbox.renew_identity();
COMMENT ON FUNCTION outbox.identity IS 'internal: a random number, drawn at installation';
