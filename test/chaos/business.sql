-- The application: a row of "fact" and an event, always in the same transaction.

CREATE SEQUENCE turn;

CREATE TABLE fact (
    id        uuid NOT NULL,
    turn      bigint NOT NULL,
    xid       xid8 NOT NULL DEFAULT pg_current_xact_id(),
    topic     text COLLATE "C" NOT NULL,
    entity    text COLLATE "C",
    length    integer NOT NULL,
    tenant    text COLLATE "C",
    addressee text COLLATE "C"    -- the subscriber, for an event of outbox_send
);

-- The lock covers the call and not the transaction. So "turn" records the order of an entity's
-- calls without trusting the extension, and their transactions still commit in any order.
CREATE FUNCTION happen(entity text, tenant text = NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    topic text := (ARRAY['order.placed', 'order.paid', 'user.seen', 'stock.low'])[1 + floor(4 * random())];
    note text := 'é"\';
    turn bigint;
    id uuid;
BEGIN
    IF random() < 0.001 THEN    -- large enough to be stored out of line
        note := (SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 300));
    END IF;
    PERFORM pg_advisory_lock(hashtext(entity));
    turn := nextval('turn');
    id := outbox_emit(topic, entity, jsonb_build_object('turn', turn, 'note', note),
                      idempotency_key => CASE WHEN turn % 20 = 0 THEN turn::text END, tenant => tenant);
    PERFORM pg_advisory_unlock(hashtext(entity));
    INSERT INTO fact VALUES (id, turn, DEFAULT, topic, entity, length(note), tenant);
END $$;

CREATE FUNCTION some_entity() RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN random() < 0.05 THEN NULL
                WHEN random() < 0.15 THEN 'hot-' || floor(20 * random())
                ELSE 'cold-' || floor(5000 * random()) END
$$;

-- Tenants have entities of the same names, and one's name begins with the other's.
CREATE FUNCTION some_tenant() RETURNS text LANGUAGE sql AS $$
    SELECT CASE floor(8 * random()) WHEN 0 THEN '7' WHEN 1 THEN '77' END
$$;

-- A captured table. A key is used once, so a row's delete can have the turn after its last one.
CREATE TABLE item (id bigint PRIMARY KEY, turn bigint NOT NULL, note text NOT NULL, shop text);
SELECT outbox_capture('item', tenant_column => 'shop');

CREATE FUNCTION change_item() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint := nextval('turn') - 20000 * random() ^ 4;
    chosen bigint := (SELECT id FROM item WHERE id >= lowest ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED);
    verb text := CASE WHEN chosen IS NULL OR random() < 0.2 THEN 'inserted'
                      WHEN random() < 0.2 THEN 'deleted' ELSE 'updated' END;
    changed item;
BEGIN
    IF verb = 'inserted' THEN
        INSERT INTO item SELECT n, n, '', some_tenant() FROM nextval('turn') n RETURNING * INTO changed;
    ELSIF verb = 'updated' THEN
        UPDATE item SET turn = nextval('turn'), note = note || 'é' WHERE id = chosen RETURNING * INTO changed;
    ELSE
        DELETE FROM item WHERE id = chosen RETURNING id, turn + 1, note, shop INTO changed;
    END IF;
    INSERT INTO fact VALUES ((SELECT id FROM outbox.event WHERE sequence = (SELECT upper(outbox.emitted_numbers()) - 1)),
                             changed.turn, DEFAULT, 'item.' || verb, 'item:' || changed.id, length(changed.note),
                             changed.shop);
END $$;

-- About 30 events. Now and then it is a deep run of one entity, or more savepoints than a backend
-- keeps in shared memory.
CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    luck float8 := random();
    tenant text := some_tenant();
BEGIN
    IF luck < 0.002 THEN
        PERFORM happen('deep-' || floor(luck * 2000), tenant) FROM generate_series(1, 500);
    END IF;
    FOR i IN 1 .. CASE WHEN luck > 0.995 THEN 200 ELSE 1 + 8 * random() END LOOP
        PERFORM happen(some_entity(), some_tenant()) FROM generate_series(1, (4 * random())::int);
        BEGIN
            PERFORM happen(some_entity(), some_tenant()) FROM generate_series(1, 1 + (3 * random())::int);
            PERFORM change_item();
            IF random() < 0.2 THEN
                RAISE 'roll back to the savepoint';
            END IF;
        EXCEPTION WHEN raise_exception THEN
            NULL;
        END;
    END LOOP;
END $$;
