# What a real 0.1.0 stored comes whole through each of the three ways to this version.
use Outbox::Test;
use Outbox::Backlog;
use Outbox::Release;
use Outbox::Schema qw(schema_of);

my $release = Outbox::Release->new('0.1.0');
my @ROLES = qw(writer watcher boss consumer);
my $SHORT_SECRET = 'whsec_a2V5';

my $TRACE = <<~'SQL';
	SELECT sequence, subscriber, state
	FROM (SELECT DISTINCT entity FROM outbox.event) e, outbox_trace(entity => e.entity) ORDER BY 1, 2
	SQL

sub new_cluster (%options)
{
	my $node = Outbox::Cluster->new(extension => 0, initdb => ['--data-checksums'], %options);
	$node->sql("CREATE ROLE $_ LOGIN") for ($options{start} // 1) ? @ROLES : ();
	return $node;
}

# The user's own objects, made in both the old database and the fresh one that it is compared with.
sub furnish ($db)
{
	$db->sql(<<~'SQL');
		CREATE EXTENSION outbox;
		SELECT outbox_grant('writer', 'emit'), outbox_grant('watcher', 'monitor'),
		       outbox_grant('boss', 'admin'), outbox_grant('consumer', 'inbox');
		GRANT EXECUTE ON FUNCTION outbox_trace TO consumer;
		CREATE VIEW late AS SELECT subscriber, backlog FROM outbox.status;
		CREATE TABLE orders (id int PRIMARY KEY, card text);
		SELECT outbox_capture('orders', exclude => '{card}');
		SQL
	return;
}

# A server on 0.1.0, whose database "shop" has events in every state.
sub old_shop ()
{
	my $node = new_cluster(bindir => $release->bindir);
	$node->sql('CREATE DATABASE shop');
	my $db = $node->session('shop');
	furnish($db);
	my $shop = { node => $node, backlog => Outbox::Backlog->new($db) };
	$db->sql(q(UPDATE outbox.subscriber SET topics = '{test}'));

	my $hook = $shop->{hook} =
	  Outbox::Receiver->new(answer => sub ($request) { $request->entity eq 'refused' ? 400 : 200 });
	$db->subscribe(
		'live', $hook->url('/?to=a@b.example'),
		topics => '{live,orders.*}',
		filter => '!exists($.hidden)',
		secret => $SHORT_SECRET,
		max_attempts => 1);
	$shop->{secret} = $db->sql(q(SELECT outbox_rotate_secret('live')));
	$db->emit_many(100, 'i % 10', 'live');
	$db->sql(q(SELECT outbox_emit('live', 'filtered', '{"hidden": 1}'), outbox_inbox('sms', 'x')));
	$shop->{keyed} = $db->sql(q(SELECT outbox_emit('live', 'keyed', '0', idempotency_key => 'k')));
	$db->emit('refused', 0, 'live');
	$db->sql(q(INSERT INTO orders VALUES (1, 'hush')));
	$db->drain('live');
	$db->sql(q(SELECT outbox_discard('live')));

	# These stay unread, and the replay stays a request that no relay has seen.
	$node->configure('outbox.enabled' => 'off');
	wait_until(
		'the relay to leave',
		sub { !$node->sql(q(SELECT 1 FROM pg_stat_activity WHERE backend_type = 'outbox relay')) });
	$db->emit_many(50, 'i % 10', 'live');
	$db->sql(q(SELECT outbox_replay('live', '-infinity', entity => 'keyed')));

	$shop->{trace} = $db->sql($TRACE);
	$shop->{last} = $db->sql('SELECT max(sequence) FROM outbox.event');
	$hook->forget;
	return $shop;
}

sub trace_is_kept ($shop, $db)
{
	my $query = $TRACE =~ s/ORDER BY/WHERE sequence <= $shop->{last} ORDER BY/r;
	is($db->sql($query), $shop->{trace}, 'the trace knows what became of each event');
	return;
}

# Runs on the new version with outbox.enabled off.  $extra events have been emitted meanwhile.
sub carries_on ($shop, $node, $extra)
{
	my ($db, $hook) = ($node->session('shop'), $shop->{hook});

	$node->sql('CREATE DATABASE fresh');
	furnish($node->session('fresh'));
	is_deeply(schema_of($node, 'shop'), schema_of($node, 'fresh'), 'it equals a fresh install');
	my ($dumped, $dumped_fresh) =
	  map {
		[ sort grep { /^(GRANT|REVOKE)/ } split /\n/, $node->run(qw(pg_dump -s), $_) ]
	  } qw(shop fresh);
	is_deeply($dumped, $dumped_fresh, 'and its next dump has the same grants');
	trace_is_kept($shop, $db);

	$node->configure('outbox.enabled' => 'on');
	my $writer = $node->session(qw(shop writer));
	$writer->emit('0', 'new', 'live');
	is($writer->sql(q(SELECT outbox_emit('live', 'keyed', '0', idempotency_key => 'k'))),
		$shop->{keyed}, 'an idempotency key is remembered');
	is($node->session(qw(shop consumer))->sql(q(SELECT outbox_inbox('sms', 'x'))),
		'f', 'and so is the inbox');
	$db->sql(q(INSERT INTO orders VALUES (2, 'hush')));
	$db->drain('live');

	is( scalar $hook->requests,
		53 + $extra,
		'just the unread, the replayed and the new events arrive');
	is($hook->repeats, 0, 'each of them once');
	$hook->in_order('in order');
	my ($captured) = grep { $_->entity eq 'orders:2' } $hook->requests;
	is_deeply($captured->data->{new}, { id => 2 }, 'the capture keeps its options');
	ok($captured->signed_by($_), 'both secrets sign') for $SHORT_SECRET, $shop->{secret};
	is( $node->session(qw(shop watcher))
		  ->sql(q(SELECT delivered FROM outbox.status WHERE subscriber = 'live')),
		102 + 53 + $extra,
		'a monitor sees the count go on');

	$shop->{backlog}->is_kept($db, 'paused');
	$shop->{backlog}->is_delivered($db);
	$node->stop;
	return;
}

subtest 'a new library, a restart and ALTER EXTENSION UPDATE' => sub {
	my $shop = old_shop();
	my $node = $shop->{node};

	$node->stop;
	$node->use_programs;
	$node->append_settings('outbox.enabled' => 'on');
	$node->start;

	my $db = $node->session('shop');
	my $writer = $node->session(qw(shop writer));
	$writer->emit('0', 'between', 'live');
	$db->sql(q(INSERT INTO orders VALUES (3, 'hush')));
	$db->becomes(
		q(SELECT state, last_error FROM outbox.status WHERE subscriber = 'live'),
		qr/^no_relay.*installed version/,
		'in between, emits work and the status says why nothing is sent');
	is(scalar $shop->{hook}->requests, 0, 'and nothing is');

	$node->configure('outbox.enabled' => 'off');
	$db->sql('ALTER EXTENSION outbox UPDATE');
	$writer->emit('0', 'after', 'live');
	carries_on($shop, $node, 3);
};

subtest 'a dump, restored over the old version and then updated' => sub {
	my $shop = old_shop();
	$shop->{node}->run(qw(pg_dump -Fc -f dump shop));
	$shop->{node}->stop;

	my $node = new_cluster(settings => { 'outbox.enabled' => 'off' });
	$node->sql('CREATE DATABASE shop');
	my $db = $node->session('shop');
	$db->sql(q(CREATE EXTENSION outbox VERSION '0.1.0'));
	$node->run(qw(pg_restore --exit-on-error -j2 -d shop), $shop->{node}->dir . '/dump');
	$db->sql('ALTER EXTENSION outbox UPDATE');

	$shop->{backlog}->is_kept($db, 'restored');
	is($db->sql('SELECT outbox_activate()'), 2, 'both subscribers are activated');
	carries_on($shop, $node, 0);
};

subtest 'pg_upgrade onto a server that has only the new library' => sub {
	my $node = new_cluster(start => 0, settings => { 'outbox.enabled' => 'off' });
	plan skip_all => 'an upgrade to 14 gives a database another OID, and so makes a copy'
	  if $node->read_file('data/PG_VERSION') < 15;

	my $shop = old_shop();
	$shop->{node}->stop;
	$node->run(qw(pg_upgrade -N -U postgres -D data -b),
		$release->bindir, '-d', $shop->{node}->dir . '/data');
	$node->start;

	$node->session(qw(shop writer))->emit('0', 'between', 'live');
	$node->session('shop')->sql('ALTER EXTENSION outbox UPDATE');
	carries_on($shop, $node, 1);
};

$release->remove;
done_testing;
