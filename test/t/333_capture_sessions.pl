# What a capture does across transactions, and with types and encodings that not every server has.
use Outbox::Test;

my $node = Outbox::Cluster->new(settings => { shared_preload_libraries => '' });
my $version = int($node->sql('SHOW server_version_num') / 10_000);

# The events since the last call.
sub events ($db = $node)
{
	my $events = $db->sql(<<~'SQL');
		WITH taken AS (DELETE FROM outbox.event RETURNING *)
		SELECT concat_ws(' ', split_part(topic, '.', 2), entity, payload #>> '{new,name}')
		FROM taken ORDER BY sequence
		SQL
	return [ split /\n/, $events ];
}

subtest 'another transaction frees a deferred key' => sub {
	$node->sql(<<~'SQL');
		CREATE TABLE seats (id int PRIMARY KEY INITIALLY DEFERRED, name text);
		INSERT INTO seats VALUES (1, 'first');
		SELECT outbox_capture('seats');
		SQL
	my %endings = (
		committed => ['COMMIT'],
		prepared => [ "PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'" ],
		rewritten => [ 'SET CONSTRAINTS ALL IMMEDIATE', 'CLUSTER seats USING seats_pkey', 'COMMIT' ]
	);
	for my $name (sort keys %endings)
	{
		my $newcomer = $node->begin;
		$newcomer->sql('INSERT INTO seats VALUES (1, $1)', $name);
		$node->sql('DELETE FROM seats');
		$newcomer->sql($_) for @{ $endings{$name} };
		is_deeply(
			events(),
			[ 'deleted seats:1', "inserted seats:1 $name" ],
			"the row comes last: $name");
	}
};

subtest 'DETACH CONCURRENTLY' => sub {
	$node->sql(<<~'SQL');
		CREATE TABLE logs (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE early PARTITION OF logs FOR VALUES FROM (0) TO (10);
		INSERT INTO logs VALUES (1);
		SELECT outbox_capture('logs');
		SQL
	my $writer = $node->begin;
	$writer->sql('INSERT INTO logs VALUES (2)');
	my $detach = $node->session->launch('ALTER TABLE logs DETACH PARTITION early CONCURRENTLY');
	$node->becomes('SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = \'early\'::regclass',
		't', 'waits for a writer');
	$writer->sql('COMMIT');
	$detach->finish;
	is_deeply(
		events(),
		[ 'inserted logs:2', 'deleted logs:1', 'deleted logs:2' ],
		'whose row goes too');
};

subtest 'two captures that want one topic' => sub {
	$node->sql("CREATE SCHEMA $_ CREATE TABLE orders (id int PRIMARY KEY)") for qw(acme globex);
	my ($first, $second) = map { $node->begin } 1 .. 2;
	$first->sql("SELECT outbox_capture('acme.orders')");
	$second->launch("SELECT outbox_capture('globex.orders')");
	$node->becomes(
		'SELECT pg_blocking_pids(' . $second->pid . ')',
		'{' . $first->pid . '}',
		'the second waits');
	$first->sql('COMMIT');
	is($second->outcome, '22023', 'and is refused');
};

my %caseless = (
	citext => [ 'CREATE EXTENSION citext', 'citext' ],
	collation => [
		"CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
		'text COLLATE caseless'
	]);
for my $name (sort keys %caseless)
{
	subtest "a key that ignores case: $name" => sub {
		my ($set_up, $type) = @{ $caseless{$name} };
		plan skip_all => 'this server lacks it' if $node->sqlstate($set_up) ne '00000';
		$node->sql(
			"CREATE TABLE by_$name (name $type PRIMARY KEY); SELECT outbox_capture('by_$name')");
		$node->sql(<<~"SQL");
			INSERT INTO by_$name VALUES ('Ada');
			UPDATE by_$name SET name = 'ADA';
			UPDATE by_$name SET name = 'Bob';
			SQL
		like(
			"@{ events() }",
			qr/^inserted (\S+) Ada updated \1 ADA deleted \1 inserted (?!\1)\S+ Bob$/,
			'has one entity');
	};
}

subtest 'text that has no form in UTF-8' => sub {
	$node->sql('CREATE DATABASE bytes ENCODING SQL_ASCII TEMPLATE template0');
	my $db = $node->session('bytes');
	$db->sql(<<~'SQL');
		CREATE EXTENSION outbox;
		CREATE TABLE words (name text PRIMARY KEY, more text[], fine text);
		SELECT outbox_capture('words', tenant_column => 'name');
		SQL
	$db->sql(<<~'SQL');
		INSERT INTO words SELECT bad, ARRAY[bad], convert_from('\xc3a9', 'SQL_ASCII')
		FROM convert_from('\x61e9', 'SQL_ASCII') bad;
		SQL
	is($db->sql(<<~'SQL'), qq(words:a\\xe9|a\\xe9|a\\xe9|["a\\xe9"]|\xc3\xa9), 'is escaped');
		SELECT entity, tenant, new ->> 'name', new ->> 'more', new ->> 'fine'
		FROM outbox.event, jsonb_extract_path(payload, 'new') new
		SQL
	$db->sql('INSERT INTO words SELECT repeat(fine, 300) FROM words');
	is($db->sqlstate("SELECT convert_to(entity, 'UTF8') FROM outbox.event"),
		'00000', 'and a long key is cut between characters');
};

subtest 'a deferrable key WITHOUT OVERLAPS' => sub {
	plan skip_all => 'needs PostgreSQL 18' if $version < 18;
	events();
	$node->sql(<<~'SQL');
		CREATE TABLE stays (room int4range, days int4range, name text,
		                    PRIMARY KEY (room, days WITHOUT OVERLAPS) DEFERRABLE);
		INSERT INTO stays VALUES ('[1,2)', '[1,3)', 'a'), ('[1,2)', '[3,5)', 'b'), ('[1,2)', '[6,7)', 'c');
		SELECT outbox_capture('stays');
		SQL
	$node->sql('UPDATE stays SET days = int4range(lower(days) + 2, upper(days) + 2)');
	is( join(', ', map { s/stays:\("\[1,2\)","(.*)"\)/$1/r } @{ events() }),
		'deleted [1,3), deleted [3,5), inserted [3,5) a, inserted [5,7) b, deleted [6,7), inserted [8,9) c',
		'a row waits for one with the same key, and not for one that overlaps');
};

subtest 'a change of type that rewrites nothing' => sub {
	events();
	$node->sql(<<~'SQL');
		CREATE TABLE visits (id int PRIMARY KEY, name timestamp, note varchar(9));
		INSERT INTO visits VALUES (1, '2030-01-01', 'a'), (2, NULL, 'b');
		SELECT outbox_capture('visits');
		SQL
	$node->sql(<<~'SQL');
		SET LOCAL TimeZone = 'UTC';
		ALTER TABLE visits ALTER name TYPE timestamptz, ALTER note TYPE text;
		SQL
	is_deeply(
		events(),
		['updated visits:1 2030-01-01T00:00:00+00:00'],
		'emits the rows whose JSON changes');
};

subtest 'SET EXPRESSION' => sub {
	plan skip_all => 'needs PostgreSQL 17' if $version < 17;
	$node->sql(<<~'SQL');
		CREATE TABLE sums (n int, id int GENERATED ALWAYS AS (n) STORED PRIMARY KEY,
		                   name int GENERATED ALWAYS AS (2 * n) STORED);
		INSERT INTO sums VALUES (0), (5);
		SELECT outbox_capture('sums');
		SQL
	$node->sql('ALTER TABLE sums ALTER name SET EXPRESSION AS (3 * n)');
	is_deeply(events(), ['updated sums:5 15'], 'emits the rows that get another value');
	$node->sql('ALTER TABLE sums ALTER id SET EXPRESSION AS (2 * n)');
	is_deeply(events(), [ 'inserted sums:10 15', 'deleted sums:5' ], 'or another key');
};

subtest 'DDL while a capture is not yet committed' => sub {
	$node->sql('CREATE DATABASE fresh');
	my $db = $node->session('fresh');
	$db->sql('CREATE EXTENSION outbox');
	for (
		[ 'ALTER TABLE s.t ADD n int DEFAULT 1', 'updated t:1 a' ],
		[ 'ALTER TABLE s.t RENAME name TO title', 'updated t:1' ],
		[ "ALTER TYPE s.letter RENAME VALUE 'a' TO 'b'", 'updated t:1 b' ],
		[ 'DROP SCHEMA s CASCADE', 'truncated t' ])
	{
		my ($command, $event) = @$_;
		$db->sql(<<~'SQL');
			SET client_min_messages = error;
			DROP SCHEMA IF EXISTS s CASCADE;
			CREATE SCHEMA s;
			CREATE TYPE s.letter AS ENUM ('a');
			CREATE TABLE s.t (id int PRIMARY KEY, name s.letter);
			INSERT INTO s.t VALUES (1, 'a');
			SQL
		events($db);
		$db->sql("BEGIN; SELECT outbox_capture('s.t')");
		my $other = $node->session('fresh')->launch($command);
		$node->becomes(
			'SELECT pg_blocking_pids(' . $other->pid . ')',
			'{' . $db->pid . '}',
			"$command waits");
		$db->sql('COMMIT');
		$other->finish;
		is_deeply(events($db), [$event], 'and emits');
	}
	$db->sql(
		"CREATE TABLE t (id int PRIMARY KEY); SELECT outbox_capture('t'); INSERT INTO t VALUES (1)"
	);
	is($db->sqlstate('DROP SCHEMA public CASCADE'), '00000', 'the extension can go with the table');
};

subtest 'a key of a composite type' => sub {
	$node->sql(<<~'SQL');
		CREATE TYPE place AS (x int);
		CREATE TABLE places (id place PRIMARY KEY);
		CREATE TABLE trips (id int PRIMARY KEY, goal place);
		INSERT INTO places VALUES (ROW(1));
		INSERT INTO trips VALUES (1, ROW(1));
		SELECT outbox_capture('places'), outbox_capture('trips');
		SQL
	$node->sql('ALTER TYPE place ADD ATTRIBUTE y int');
	is_deeply(
		events(),
		[ 'deleted places:(1)', 'inserted places:(1,)', 'updated trips:1' ],
		'gets another entity with a new attribute');

	my $db = $node->begin;
	$db->sql('ALTER TYPE place DROP ATTRIBUTE y');
	is($db->sql("SELECT count(*) FROM pg_locks WHERE relation = 'seats'::regclass"),
		0, 'and other captured tables do not stay locked');
	$db->sql('ROLLBACK');
};

subtest 'a TRUNCATE that fails in an SQL function' => sub {
	$node->sql(<<~'SQL');
		CREATE TABLE notes (id int PRIMARY KEY);
		SELECT outbox_capture('notes');
		SQL
	$node->sql(<<~'SQL');
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE restrict_violation; END';
		CREATE TRIGGER refuse BEFORE TRUNCATE ON notes EXECUTE FUNCTION refuse();
		CREATE FUNCTION wipe() RETURNS boolean LANGUAGE sql AS 'TRUNCATE notes; SELECT true';
		DO $$ BEGIN
		    IF wipe() THEN END IF;
		EXCEPTION WHEN restrict_violation THEN
		    INSERT INTO notes VALUES (1);
		END $$;
		SQL
	is_deeply(events(), ['inserted notes:1'], 'does not silence later writes');
};

subtest 'a table that is dropped while it is being attached' => sub {
	$node->sql('CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (20)');
	my $attach = $node->begin;
	$attach->sql('ALTER TABLE logs ATTACH PARTITION late DEFAULT');
	my $drop = $node->session->launch('DROP TABLE late');
	$node->becomes('SELECT pg_blocking_pids(' . $drop->pid . ')', '{' . $attach->pid . '}',
		'waits');
	$attach->sql('COMMIT');
	$drop->finish;
	is_deeply(events(), [ 'inserted logs:20', 'deleted logs:20' ], 'and its rows come and go');
};

subtest 'keys that could fail a write' => sub {
	$node->sql(<<~'SQL');
		CREATE TABLE halves (id int NOT NULL) PARTITION BY LIST (id);
		CREATE TABLE half PARTITION OF halves DEFAULT;
		ALTER TABLE ONLY halves ADD PRIMARY KEY (id);
		CREATE TABLE signatures (types oidvector PRIMARY KEY);
		SELECT outbox_capture('signatures');
		SQL
	is($node->sqlstate("SELECT outbox_capture('halves')"),
		'22023', 'one that a partition lacks is refused');
	$node->sql("INSERT INTO signatures VALUES (''), ('1 2')");
	is_deeply(
		events(),
		[ 'inserted signatures:', 'inserted signatures:1 2' ],
		'and an empty oidvector has its text');
};

subtest 'a virtual column' => sub {
	plan skip_all => 'needs PostgreSQL 18' if $version < 18;
	$node->sql(
		'CREATE TABLE twice (id int PRIMARY KEY, name int GENERATED ALWAYS AS (2 * id) VIRTUAL)');
	is($node->sqlstate("SELECT outbox_capture('twice', $_)"), '22023', "is refused as $_")
	  for "columns => '{name}'", "tenant_column => 'name'";
	$node->sql($_) for "SELECT outbox_capture('twice')", 'INSERT INTO twice VALUES (1)';
	is($node->sql("SELECT payload -> 'new' FROM outbox.event"),
		'{"id": 1}', 'and otherwise left out');
	events();
};

subtest 'outbox_emitted' => sub {
	$node->sql(<<~'SQL');
		CREATE TABLE salaries (id int PRIMARY KEY, amount int);
		INSERT INTO salaries VALUES (1, 100);
		CREATE ROLE clerk LOGIN;
		GRANT DELETE ON salaries TO clerk;
		SELECT outbox_capture('salaries'), outbox_grant('clerk', 'emit');
		SQL
	my $clerk = $node->session('postgres', 'clerk');
	my $shown = sub {
		$clerk->sql("BEGIN; DELETE FROM salaries; SELECT outbox_emit('own', 1, '{}')");
		my $topics = $clerk->sql("SELECT string_agg(topic, ' ') FROM outbox_emitted()");
		$clerk->sql('ROLLBACK');
		return $topics;
	};
	is($shown->(), 'own', 'shows no row to a role that may only delete it');
	$node->sql('GRANT SELECT ON salaries TO clerk');
	is($shown->(), 'salaries.deleted own', 'but does to one that may read it');
	$node->sql(<<~'SQL');
		ALTER TABLE salaries ENABLE ROW LEVEL SECURITY;
		CREATE POLICY deleting ON salaries FOR DELETE USING (true);
		SQL
	is($shown->(), 'own', 'unless row-level security could hide it');
};

subtest 'a trigger that names a row of its own choice' => sub {
	for my $locations ("NULL, '(0,1)'", "'(0,1)', NEW.ctid")
	{
		$node->sql(<<~"SQL");
			CREATE OR REPLACE TRIGGER forged AFTER UPDATE ON notes FOR EACH ROW
			WHEN (outbox.capture_row(NEW.tableoid, $locations)) EXECUTE FUNCTION refuse()
			SQL
		is($node->sqlstate('UPDATE notes SET id = id'), '39P01', "is refused: $locations");
	}
};

done_testing;
