-- The address guard's verdicts. These functions open no socket, and nothing is subscribed.
\pset format unaligned
\set SHOW_CONTEXT never

CREATE TEMP TABLE special (network cidr);
INSERT INTO special VALUES
    ('0.0.0.0/8'), ('10.0.0.0/8'), ('100.64.0.0/10'), ('127.0.0.0/8'), ('168.63.129.16/32'),
    ('169.254.0.0/16'), ('172.16.0.0/12'), ('192.0.0.0/24'), ('192.0.2.0/24'), ('192.31.196.0/24'),
    ('192.52.193.0/24'), ('192.88.99.0/24'), ('192.168.0.0/16'), ('192.175.48.0/24'),
    ('198.18.0.0/15'), ('198.51.100.0/24'), ('203.0.113.0/24'), ('224.0.0.0/4'), ('240.0.0.0/4');

-- Both ends of each range, their neighbours outside it, and random addresses.
SELECT setseed(0.25);
CREATE TEMP TABLE sample AS
SELECT '0.0.0.0'::inet + n AS address, n,
       to_hex(n >> 16) || ':' || to_hex(n & 65535) AS groups,
       NOT EXISTS (SELECT FROM special WHERE '0.0.0.0'::inet + n <<= network) AS public
FROM (SELECT edge - '0.0.0.0'::inet + step
      FROM special, unnest(ARRAY[network::inet, broadcast(network)]) edge, generate_series(-1, 1) step
      UNION ALL
      SELECT floor(random() * 2 ^ 32)::bigint FROM generate_series(1, 20000)) numbers (n)
WHERE n BETWEEN 0 AND 4294967295;

-- A test server may well list this one.
DELETE FROM sample WHERE address = '127.0.0.1';

SELECT count(*) FILTER (WHERE public) > 10000 AS has_public,
       count(*) FILTER (WHERE NOT public) > 1000 AS has_special
FROM sample;

-- An IPv4 address gets the same verdict inside an IPv6 one, or is refused there outright.
SELECT form, count(*) FILTER (WHERE outbox.address_allowed(spelling::inet) <> expected) AS wrong
FROM sample, LATERAL (VALUES
    ('plain', host(address), public),
    ('mapped', '::ffff:' || groups, public),
    ('NAT64', '64:ff9b::' || groups, public),
    ('6to4', '2002:' || groups || '::1', public),
    ('compatible', '::' || groups, false),
    ('translated', '::ffff:0:' || groups, false),
    ('local NAT64', '64:ff9b:1::' || groups, false),
    ('Teredo', '2001:0:' || groups || '::1', false)) forms (form, spelling, expected)
GROUP BY form ORDER BY form COLLATE "C";

SELECT address, outbox.address_allowed(address) AS allowed
FROM unnest('{::, ::1, 100::1, 1fff:ffff::1, 2000::1, 2001:2::1, 2001:1ff:ffff::1, 2001:200::1,
              2001:db7:ffff::1, 2001:db8::1, 2001:db9::1, 2620:4f:8000::1, 2620:4f:8001::1, 2a00::1,
              3ffe::1, 3fff:fff::1, 3fff:1000::1, 4000::1, 5f00::1, fc00::1, fdff::1, fe80::1,
              fec0::1, ff02::1}'::inet[]) address;

CREATE FUNCTION pg_temp.verdict(url text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox.check_address(url);
    RETURN 'passes';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

-- A literal address is known in every spelling. A name is left for when the relay connects.
SELECT url, pg_temp.verdict(url) FROM unnest(ARRAY[
    'http://127.0.0.2/', 'http://127.2/', 'http://0x7f.2/', 'http://0177.0.0.02/',
    'http://2130706434/', 'http://0X7F000002:8080/', 'http://%31%32%37.0.0.2/', ' HTTPS://127.0.0.2 ',
    'http://localhost@127.0.0.2/', 'http://127.0.0.2#@localhost/', 'http://127.0.0.2?@localhost/',
    'http://[::ffff:127.0.0.2]/', 'http://[::FFFF:7f00:2]:80/', 'http://[0:0:0:0:0:0:0:1]/',
    'http://[::1%25lo]/', 'http://localhost/', 'http://127.0.0.2@localhost/']) url;

-- A raw /, ? or # in a password would make the user name the host.
SELECT url, pg_temp.verdict(url) FROM unnest(ARRAY[
    'http://user:123/abc@localhost/', 'http://user:123#abc@localhost/', 'http://user:123?abc@localhost/',
    'http://user:/abc@localhost/', 'http://user:a@b/c@localhost/', 'http://token#abc@localhost/',
    'http://134744072:123/abc@localhost/', 'http://user:123%2Fabc@localhost/', 'http://localhost:8080/@me',
    'http://receiver.test/@me?to=a@b', 'http://receiver.test:8080/%40me']) url;

-- The error names the setting, and not the password.
SELECT outbox.check_address('https://user:hunter2@127.0.0.2/hooks?token=hunter2');
