# Every kind of copy has the whole backlog, and leaves it alone until outbox_activate.
use Outbox::Test;

use Outbox::Backlog;

my $node = Outbox::Cluster->new(extension => 0, settings => { max_worker_processes => 24 });

$node->sql($_)
  for 'CREATE DATABASE source', map { "CREATE ROLE $_ LOGIN" } qw(admin writer watcher owner);
my $source = $node->session('source');
$source->sql(<<~'SQL');
	CREATE EXTENSION outbox;
	SELECT outbox_grant('admin', 'admin'), outbox_grant('writer', 'emit'), outbox_grant('watcher', 'monitor');
	SQL

my $backlog = Outbox::Backlog->new($source);
my $hook = $backlog->hook;

# The copies' subscribers are not paused, so that only their being copies keeps them quiet.
$node->configure('outbox.enabled' => 'off');
$node->becomes(q(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'outbox relay'),
	0, 'the source is at rest');
$source->sql(q(SELECT outbox_resume('s')));
$node->run(qw(pg_dump -f plain.sql source));
$node->run(qw(pg_dump -Fc -f dump source));
$node->run(qw(pg_dump -U admin -Fc -f by_admin source));
$node->run(qw(pg_dump --inserts -f inserts.sql source));
$node->run(qw(pg_dump -Fc -f no_data --exclude-table-data=outbox.* source));
unlike(
	$node->run(qw(pg_dump -n public source)),
	qr/COPY outbox/,
	'a dump of one schema leaves outbox out');
$node->sql('ALTER DATABASE source OWNER TO owner');
like(
	$node->run(qw(pg_dump -U owner --schema-only source)),
	qr/CREATE EXTENSION IF NOT EXISTS outbox/,
	'an owner with no level can dump the schema');
$source->disconnect;
$node->sql('CREATE DATABASE template TEMPLATE source');
$node->sql('DROP DATABASE source');
$node->configure(
	'outbox.enabled' => 'on',
	'outbox.retention' => 0,
	'outbox.allowed_networks' => '');

sub restore ($name, @options)
{
	return $node->run(qw(pg_restore --exit-on-error -d), $name, @options);
}
sub load ($name, $file) { return $node->run(qw(psql -X -v ON_ERROR_STOP=1 -d), $name, '-f', $file) }

my %ways = (
	plain => sub ($name) { load($name, 'plain.sql') },
	inserts => sub ($name) { load($name, 'inserts.sql') },
	parallel => sub ($name) { restore($name, qw(-j4 dump)) },
	one_transaction => sub ($name) { restore($name, qw(-1 dump)) },
	schema_then_data =>
	  sub ($name) { restore($name, $_, 'dump') for qw(--schema-only --data-only) },
	without_triggers => sub ($name) {
		restore($name, qw(--schema-only dump));
		restore($name, qw(--data-only --disable-triggers dump));
	},
	over_itself => sub ($name) { restore($name, qw(--clean --if-exists dump)) for 1 .. 2 },
	by_admin => sub ($name) {
		restore($name, qw(--schema-only by_admin));
		restore($name, qw(-U admin --data-only by_admin));
	},
	latin1 => sub ($name) { restore($name, 'dump') });

for my $name (sort keys %ways)
{
	$node->sql(
		"CREATE DATABASE $name TEMPLATE template0" . ($name eq 'latin1' ? ' ENCODING LATIN1' : ''));
	$ways{$name}->($name);
}
$node->sql('CREATE DATABASE template_again TEMPLATE template');
$node->run(qw(pg_dump -Fc -f again plain));
$node->sql('CREATE DATABASE dumped_again');
restore(qw(dumped_again again));

# A restart gives every database a relay.
my @copies = (sort(keys %ways), qw(template template_again dumped_again));
$node->append_settings('outbox.allowed_networks' => '127.0.0.1/32');
$hook->forget;
$node->restart;
$node->session($_)->becomes('SELECT count(*) FROM outbox.cursor WHERE origin = outbox.origin()',
	1, "a relay has read $_")
  for @copies;
pause(2.5);
is($hook->requests, 0, 'no copy sends anything');

for my $name (@copies)
{
	subtest $name => sub {
		my $db = $node->session($name);
		$backlog->is_kept($db, 'restored');
		is($db->sql('SELECT count(*) FROM outbox.event'), 7, 'no event was removed');

		my ($writer, $watcher) = map { $node->session($name, $_) } qw(writer watcher);
		$writer->emit($Outbox::Backlog::FAILING, 'emitted in the copy');
		is($watcher->sql('SELECT backlog FROM outbox.status'), 6, 'the grants have survived');
		is($watcher->sqlstate('SELECT outbox_activate()'), '42501', 'and no more than those');

		is($node->session($name, 'admin')->sql('SELECT outbox_activate()'), 1,
			'an admin activates');
		$backlog->is_delivered($db, 'emitted in the copy');
		is($db->sql('SELECT outbox_activate()'), 0, 'a second time does nothing');
	};
}
$node->session($_)->becomes('SELECT entity FROM outbox.event', 'dead', "housekeeping resumes in $_")
  for @copies;

for my $way ([qw(schema_only --schema-only dump)], [qw(data_excluded no_data)])
{
	my $name = $way->[0];
	$node->sql("CREATE DATABASE $name");
	restore(@$way);
	my $db = $node->session($name);
	$db->subscribe('s', $hook->url("/$name"), since => '-infinity');
	$node->session($name, 'writer')->emit('a', 1);
	$db->drain;
	is_deeply($hook->data("/$name"), [1], "$name is as new, with the grants");
}

# The numbers of erased events are in no row, and a new subscriber's scope may leave them out.
$node->configure('outbox.enabled' => 'off');
my $db = $node->session('plain');
$db->emit_many(3, 'i');
my $highest = $db->sql('SELECT max(sequence) FROM outbox.event');
$db->sql('DELETE FROM outbox.event');
$node->run(qw(pg_dump -Fc -f erased plain));
$node->sql('CREATE DATABASE erased');
restore(qw(erased erased));
$db = $node->session('erased');
$db->emit('a', 1);
cmp_ok($db->sql('SELECT sequence FROM outbox.event'), '>', $highest, 'a copy uses no number again');

done_testing;
