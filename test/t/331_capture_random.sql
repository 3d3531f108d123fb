-- Random tables, triggers and statements, for 331_capture_random.pl.

CREATE FUNCTION pick(VARIADIC choices text[]) RETURNS text
LANGUAGE sql RETURN choices[1 + floor(random() * cardinality(choices))];

-- Few keys, so that statements meet, and each in several spellings.
CREATE FUNCTION any_key() RETURNS text
LANGUAGE sql RETURN floor(random() * 10) || pick('', '', '.0', '.00');

CREATE FUNCTION any_condition() RETURNS text LANGUAGE sql
RETURN pick('id = ' || any_key(), 'id = ' || any_key(), 'id > ' || any_key(), 'n % 2 = 0', 'true')
       || pick('', '', ' AND nest()');

CREATE FUNCTION any_row() RETURNS text LANGUAGE sql
RETURN format('(%s, %s, %s)', any_key(), floor(random() * 100), pick('1', '2', 'NULL'));

CREATE FUNCTION any_write() RETURNS text LANGUAGE sql RETURN pick(
    format('INSERT INTO item VALUES %s', any_row()),
    format('INSERT INTO item VALUES %s, %s', any_row(), any_row()),
    format('INSERT INTO item SELECT * FROM (VALUES %s, (%s, 0, 1)) v WHERE nest()',
           replace(any_row(), 'NULL', '3'), any_key()),
    format('INSERT INTO item VALUES %s ON CONFLICT (id) DO UPDATE SET n = item.n + 1', any_row()),
    format('UPDATE item SET n = n + 1 WHERE %s', any_condition()),
    format('UPDATE item SET %s WHERE %s',
           pick('id = id + 1', 'id = 9 - id', 'id = ' || any_key(), 'id = round(id, 1)'), any_condition()),
    format('UPDATE item SET %s WHERE %s', pick('hidden = random()', 'shop = 3 - shop'), any_condition()),
    format('DELETE FROM item WHERE %s AND id %% 3 = %s', any_condition(), pick('0', '1', '2')),
    format('INSERT INTO part SELECT %s, id FROM item WHERE id = %s', any_key(), any_key()),
    format('UPDATE part SET n = n + 1 WHERE %s', any_condition()));

CREATE FUNCTION any_command() RETURNS text LANGUAGE sql RETURN pick(
    'TRUNCATE item CASCADE', 'TRUNCATE low CASCADE', 'TRUNCATE part',
    'SET CONSTRAINTS ALL DEFERRED', 'SET CONSTRAINTS ALL DEFERRED', 'SET CONSTRAINTS ALL IMMEDIATE',
    'ALTER TABLE item DETACH PARTITION low',
    'ALTER TABLE item ATTACH PARTITION low FOR VALUES FROM (MINVALUE) TO (4)',
    'ALTER TABLE item ALTER n TYPE int USING n / 2',
    'ALTER TABLE item RENAME ' || pick('memo TO note', 'note TO memo'),
    'ALTER TABLE item ' || pick('DROP memo', 'ADD memo int DEFAULT 7'));

-- Runs a few statements in a savepoint. Many of them fail, and some savepoints are undone on purpose.
CREATE FUNCTION act() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    depth int := coalesce(nullif(current_setting('test.depth', true), ''), '0');
BEGIN
    PERFORM set_config('test.depth', (depth + 1)::text, true);
    FOR i IN 1 .. 1 + floor(random() * random() * 3) LOOP
        EXECUTE CASE WHEN random() < 0.08 THEN any_command() ELSE pick(
            any_write(), any_write(), any_write() || ' RETURNING nest()',
            format('WITH changed AS (%s RETURNING 1) SELECT nest() FROM changed', any_write()),
            format('WITH changed AS (%s) %s', any_write(), any_write())) END;
    END LOOP;
    IF random() < 0.1 THEN
        RAISE triggered_action_exception;
    END IF;
    PERFORM set_config('test.depth', depth::text, true);
EXCEPTION WHEN integrity_constraint_violation OR triggered_action_exception OR triggered_data_change_violation
            OR object_not_in_prerequisite_state OR undefined_table OR wrong_object_type OR invalid_object_definition
            OR undefined_column OR duplicate_column OR datatype_mismatch OR cardinality_violation OR transaction_rollback THEN
    NULL;
END $$;

-- Deferred triggers can breed without end, so each round counts its nested calls in a sequence.
CREATE FUNCTION nest() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF random() < 0.6 / (1 + current_setting('test.depth')::int ^ 3) AND nextval('pg_temp.nested') < 100 THEN
        PERFORM act();
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM nest();
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

-- Makes the tables item and part in the current schema, with some rows, and captures them.
CREATE FUNCTION set_up(OUT has_tenants boolean) LANGUAGE plpgsql AS $$
DECLARE
    deferral text := pick('', '', 'DEFERRABLE', 'DEFERRABLE INITIALLY DEFERRED');
    is_partitioned boolean := random() < 0.5;

    -- The server fails on a deferred trigger for a row that a BEFORE TRUNCATE trigger wrote.
    rare_trigger text := CASE WHEN deferral = '' AND random() < 0.5
        THEN 'CREATE TRIGGER %I BEFORE %s OR TRUNCATE ON %s'
        ELSE 'CREATE CONSTRAINT TRIGGER %I AFTER %s ON %s INITIALLY DEFERRED FOR EACH ROW' END;
BEGIN
    EXECUTE format('CREATE TABLE item (id numeric PRIMARY KEY %s, n int, shop int, hidden float8,
                                       memo int DEFAULT 5) %s',
                   deferral, CASE WHEN is_partitioned THEN 'PARTITION BY RANGE (id)' END);
    IF is_partitioned THEN
        CREATE TABLE low PARTITION OF item FOR VALUES FROM (MINVALUE) TO (4);
        CREATE TABLE high PARTITION OF item FOR VALUES FROM (4) TO (MAXVALUE);
    END IF;
    EXECUTE format('CREATE TABLE part (id numeric PRIMARY KEY, item numeric %s, n int DEFAULT 0)',
                   CASE WHEN deferral = '' AND NOT is_partitioned THEN
                       'REFERENCES item ON UPDATE CASCADE ON DELETE ' || pick('CASCADE', 'SET NULL') END);
    INSERT INTO item SELECT i, i, 1 + i % 2 FROM generate_series(0, 9) i WHERE random() < 0.5;

    -- Their names sort both before and after those of a capture's triggers.
    FOR i IN 1 .. floor(random() * 5) LOOP
        EXECUTE format(pick(
            'CREATE TRIGGER %I BEFORE %s ON %s FOR EACH ROW', 'CREATE TRIGGER %I AFTER %s ON %s FOR EACH ROW',
            'CREATE TRIGGER %I BEFORE %s ON %s', 'CREATE TRIGGER %I AFTER %s OR TRUNCATE ON %s', rare_trigger)
            || ' EXECUTE FUNCTION meddle()',
            pick('A', 'z') || i, pick('INSERT', 'UPDATE', 'DELETE', 'INSERT OR UPDATE OR DELETE'),
            pick('item', 'item', 'part'));
    END LOOP;

    has_tenants := random() < 0.3;
    PERFORM outbox_capture('item', current_schema || '.item', exclude => '{hidden}',
                           tenant_column => CASE WHEN has_tenants THEN 'shop' END);
    PERFORM outbox_capture('part', current_schema || '.part');
END $$;
