# The library and the installed script are of different versions, and then ALTER EXTENSION UPDATE.
use Outbox::Test;

use Outbox::Backlog;
use Outbox::Schema qw(schema_of);

my $node = Outbox::Cluster->new(extension => 0);
my $current =
  $node->sql(q(SELECT default_version FROM pg_available_extensions WHERE name = 'outbox'));
my $scripts = $node->sql(q(SELECT setting || '/extension' FROM pg_config WHERE name = 'SHAREDIR'));

sub install ($name, $version)
{
	$node->sql("CREATE DATABASE $name");
	my $db = $node->session($name);
	$db->sql("CREATE EXTENSION outbox VERSION '$version'");
	return $db;
}

sub write_script ($versions, $text)
{
	open my $file, '>', "$scripts/outbox--$versions.sql" or die "$scripts: $!";
	print {$file} $text;
	close $file or die "$scripts: $!";
	return;
}

# A made-up older version keeps this test honest, where the server is the test run's own.
my $is_private = $ENV{TMPDIR} && index($scripts, "$ENV{TMPDIR}/") == 0;
if ($is_private)
{
	write_script('0.0.0',
		$node->run('cat', "$scripts/outbox--$current.sql") . 'DROP INDEX outbox.parked_sequence;');
	write_script("0.0.0--$current", <<~'SQL');
		CREATE INDEX parked_sequence ON outbox.parked (sequence);
		COMMENT ON INDEX outbox.parked_sequence IS 'finds who still needs an event';
		SQL
}

install('fresh', $current);
my $fresh = schema_of($node, 'fresh');
ok((grep { /^CREATE TABLE outbox.event / } @$fresh), 'the comparison sees the members');

for my $version (
	split /\n/,
	$node->sql(
		q(SELECT version FROM pg_available_extension_versions WHERE name = 'outbox' AND version <> $1),
		$current))
{
	subtest "an update from $version" => sub {
		my $name = "from_$version" =~ tr/./_/r;
		my $db = install($name, $version);
		my $hook = Outbox::Receiver->new;
		isnt("@{ schema_of($node, $name) }", "@$fresh", 'the comparison sees a difference')
		  if $version eq '0.0.0';

		$db->subscribe('s', $hook->url);
		$db->emit('a', 1);
		$db->sql('ALTER EXTENSION outbox UPDATE');
		is_deeply(schema_of($node, $name), $fresh, 'gives the same schema as a fresh install');
		$db->emit('a', 2);
		$db->drain;
		is_deeply($hook->data, [ 1, 2 ], 'and keeps subscribers and events');
	};
}

subtest 'an update over tables that were changed unsafely' => sub {
	my $db = install('tampered', '0.1.0');
	$db->sql(
		'CREATE UNIQUE INDEX one_each ON outbox.event (entity); ALTER TABLE outbox.chunk SET UNLOGGED'
	);
	is($db->sqlstate('ALTER EXTENSION outbox UPDATE'), '55000', 'is refused');
	like(
		$db->message,
		qr/unique index outbox.one_each, unlogged outbox.chunk/,
		'and names the changes');
	$db->sql('DROP INDEX outbox.one_each; ALTER TABLE outbox.chunk SET LOGGED');
	is($db->sqlstate('ALTER EXTENSION outbox UPDATE'), '00000', 'until they are undone');
};

subtest 'a version that the library cannot serve' => sub {
	my $db = $node->session('fresh');
	my $backlog = Outbox::Backlog->new($db);
	$db->sql(q(UPDATE pg_extension SET extversion = '0.0.0' WHERE extname = 'outbox'));
	my $offset = length $node->log_text;
	$node->restart;

	$db = $node->session('fresh');
	$db->sql(q(SELECT outbox_resume('s')));
	$db->becomes(
		'SELECT state, last_error FROM outbox.status',
		qr/^no_relay.*installed version/,
		'outbox.status says so');
	for (1 .. 5)
	{
		$db->emit('a', 'meanwhile');
		pause(0.05);
	}
	is($backlog->hook->requests, 0, 'events are stored, but not sent');
	my @lines = $node->log_text($offset) =~
	  /library \Q$current\E cannot serve installed version 0\.0\.0\n.*\n.*ALTER EXTENSION/g;
	is(@lines, 1, 'the log names both versions and the remedy, and not for each event');

	return unless $is_private;
	$db->sql('DROP INDEX outbox.parked_sequence; ALTER EXTENSION outbox UPDATE');
	$backlog->is_delivered($db, ('meanwhile') x 5);
};

unlink glob "$scripts/outbox--0.0.0*.sql" if $is_private;

done_testing;
