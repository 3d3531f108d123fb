-- The life of a subscriber.  Nothing here commits, so no relay ever sees one.
\set VERBOSITY sqlstate
\set ON_ERROR_ROLLBACK on
SET client_min_messages = error;
BEGIN;

-- The defaults
SELECT outbox_subscribe('billing', 'http://localhost/hooks') AS secret \gset
SELECT url, topics, format, batch_size, max_in_flight, extract(epoch FROM timeout)::int AS timeout,
       retry_schedule = '{100ms,1s,5s,30s,2min,5min}' AS usual_schedule,
       num_nonnulls(filter, rate_limit, max_attempts, tls_ca, tls_cert, tls_key) AS others
FROM outbox.subscriber WHERE name = 'billing';

-- The secret is returned, stored, and new each time.
SELECT :'secret' ~ '^whsec_[A-Za-z0-9+/]{32,}=*$' AS well_formed, secret = :'secret' AS stored,
       outbox_subscribe('other', 'http://localhost/') <> :'secret' AS fresh
FROM outbox.subscriber WHERE name = 'billing';

-- 42710: the name is taken
SELECT outbox_subscribe('billing', 'http://localhost/again');

-- or_replace sets the options that it names, resets the others, and keeps the secret.
SELECT outbox_subscribe('billing', 'http://localhost/v2', topics => '{order.*}', max_in_flight => 4,
                        or_replace => true) = :'secret' AS same_secret;
SELECT url, topics, max_in_flight FROM outbox.subscriber WHERE name = 'billing';
SELECT outbox_subscribe('billing', 'http://localhost/v3', topics => '{order.*}', filter => '$.paid',
                        or_replace => true) = :'secret' AS same_secret;
SELECT url, topics, max_in_flight FROM outbox.subscriber WHERE name = 'billing';

-- 22023: it widens topics and the filter only when asked to.
\set VERBOSITY default
\set SHOW_CONTEXT never
SELECT outbox_subscribe('billing', 'http://localhost/v4', filter => '$.paid', or_replace => true);
SELECT outbox_subscribe('billing', 'http://localhost/v4', topics => '{order.*}', or_replace => true);
\set VERBOSITY sqlstate
SELECT url, topics, filter FROM outbox.subscriber WHERE name = 'billing';
SELECT outbox_subscribe('billing', 'http://localhost/v4', '{*}', NULL, or_replace => true) <> '' AS widened;
SELECT outbox_subscribe('billing', 'http://localhost/v5', or_replace => true) <> '' AS as_wide;
SELECT url, topics, filter FROM outbox.subscriber WHERE name = 'billing';

-- 22023: a new secret has at least 24 bytes.
SELECT outbox_subscribe('short', 'http://localhost/', secret => 'whsec_' || encode(repeat('k', 23)::bytea, 'base64'));
UPDATE outbox.subscriber SET secret = 'whsec_aw==';
SELECT outbox_subscribe('long', 'http://localhost/', secret => 'whsec_' || encode(repeat('k', 24)::bytea, 'base64')) <> '' AS enough;
DELETE FROM outbox.subscriber WHERE name = 'long';

SELECT outbox_subscribe('new', 'http://localhost/', or_replace => true) LIKE 'whsec%' AS creates_too;

-- 22023: a bad option, by function or by UPDATE
SELECT outbox_subscribe('bad', 'localhost/hooks');
SELECT outbox_subscribe('bad', 'http://localhost/', timeout => '6 min');
SELECT outbox_subscribe('billing', 'http://localhost/', max_in_flight => 0, or_replace => true);
UPDATE outbox.subscriber SET timeout = '6 min' WHERE name = 'billing';

-- Pausing and resuming can be repeated.
\o /dev/null
SELECT outbox_pause('billing'), outbox_pause('billing');
\o
SELECT state FROM outbox.status WHERE subscriber = 'billing';
\o /dev/null
SELECT outbox_resume('billing'), outbox_resume('billing');
\o
SELECT state <> 'paused' AS resumed FROM outbox.status WHERE subscriber = 'billing';

-- 42704: no such subscriber
SELECT outbox_pause('Billing');
SELECT outbox_resume('nobody');
SELECT outbox_wait('nobody');
SELECT outbox_unsubscribe('nobody');

-- 22004: NULL does not mean "all"
SELECT outbox_pause(NULL);
SELECT outbox_resume(NULL);
SELECT outbox_wait(NULL::text);
SELECT outbox_unsubscribe(NULL);

\o /dev/null
SELECT outbox_unsubscribe('other'), outbox_unsubscribe('other', if_exists => true);
\o
SELECT subscriber FROM outbox.status ORDER BY 1;

ROLLBACK;
SELECT count(*) AS after_rollback FROM outbox.subscriber;
