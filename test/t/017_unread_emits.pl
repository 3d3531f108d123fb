# An emit that PostgreSQL would never run is an error.
# Each case has a new session, since the check must work before any call of ours.
use Outbox::Test;

my $node = Outbox::Cluster->new;
my $EMIT = q(outbox_emit('t', 'a', '1'));

$node->sql(<<~"SQL");
	CREATE TABLE orders (id int);
	CREATE VIEW silent AS WITH unread AS (SELECT $EMIT) SELECT 1;
	CREATE FUNCTION silent() RETURNS int LANGUAGE sql BEGIN ATOMIC WITH unread AS (SELECT $EMIT) SELECT 1; END;
	CREATE SCHEMA other;
	CREATE FUNCTION other.outbox_emit() RETURNS int LANGUAGE sql AS 'SELECT 1'
	SQL

for my $query (
	"WITH unread AS (SELECT $EMIT) SELECT 1",
	"WITH unread AS MATERIALIZED (SELECT * FROM $EMIT) INSERT INTO orders VALUES (1)",
	"WITH unread AS (VALUES ((SELECT $EMIT))) SELECT 1",
	"WITH first AS (SELECT $EMIT), second AS (TABLE first) SELECT 1",
	"WITH RECURSIVE r AS (SELECT $EMIT UNION ALL SELECT * FROM r) SELECT 1",
	"WITH same AS (SELECT $EMIT) SELECT * FROM (WITH same AS (SELECT 1) TABLE same) inner_query",
	"SELECT (WITH unread AS (SELECT $EMIT) SELECT 1)",
	"SELECT 1 UNION (WITH unread AS (SELECT $EMIT) SELECT 1)",
	"WITH made AS (WITH unread AS (SELECT $EMIT) INSERT INTO orders VALUES (1)) SELECT 1",
	"DO \$\$ BEGIN PERFORM * FROM (WITH unread AS (SELECT $EMIT) SELECT 1) q; END \$\$",
	"SELECT EXISTS (SELECT $EMIT)",
	'TABLE silent',
	'SELECT silent()')
{
	my $db = $node->session;
	is($db->sqlstate($query), '0A000', $query);
	like($db->message, qr/HINT: +Call it in the main query/, 'with a hint');
}
is($node->sql('SELECT count(*) FROM orders'), 0, 'their writes are undone');

for my $query (
	"WITH sent AS (SELECT $EMIT) TABLE sent",
	"WITH sent AS (SELECT $EMIT), counted AS (SELECT count(*) FROM sent) SELECT (TABLE counted)",
	"WITH sent AS (SELECT $EMIT), unread AS (TABLE sent) TABLE sent",
	"WITH sent AS (SELECT $EMIT) SELECT * FROM (WITH inner_cte AS (TABLE sent) TABLE inner_cte) q",
	"WITH made AS (INSERT INTO orders VALUES (1) RETURNING $EMIT) SELECT 1",
	"WITH sent AS (SELECT $EMIT), made AS (INSERT INTO orders SELECT 1 FROM sent) SELECT 1",
	"WITH unread AS (SELECT other.outbox_emit()) SELECT $EMIT",
	"SELECT EXISTS (SELECT count($EMIT))")
{
	$node->sql('TRUNCATE outbox.event');
	$node->sql($query);
	is($node->sql('SELECT count(*) FROM outbox.event'), 1, "emits: $query");
}

done_testing;
