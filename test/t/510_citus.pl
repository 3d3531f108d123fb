# A Citus coordinator and two workers, set up and operated with the SQL of docs/clusters.md.
use Outbox::Test;

use List::Util qw(all uniq);
use Outbox::Orders;
use Outbox::Page;

my $page = Outbox::Page->new('docs/clusters.md');
my ($settings, $create) = $page->blocks('Setting up');

chomp(my $share = qx(pg_config --sharedir));
plan skip_all => 'Citus is not installed' unless -e "$share/extension/citus.control";

# The nodes reach each other by their Unix sockets, so a node's name is its directory.
sub new_node ()
{
	my $node = Outbox::Cluster->new(start => 0);
	$node->append_file('data/postgresql.conf', $settings);
	$node->append_settings(
		'citus.enable_statistics_collection' => 'off',
		'citus.local_hostname' => $node->dir,
		'citus.shard_count' => 4,
		max_worker_processes => 16,
		max_prepared_transactions => 50,
		wal_level => 'logical');
	$node->start;
	$node->sql('CREATE EXTENSION citus');
	return $node;
}

my @nodes = my ($coordinator, @workers) = map { new_node() } 1 .. 3;
my %named = map { $_->dir => $_ } @nodes;
my $hook = Outbox::Receiver->new;

sub on_each ($query)
{
	return [ map { $_->sql($query) } @nodes ];
}

sub drain ()
{
	$_->drain for @nodes;
	return;
}

sub shard_of ($id)
{
	return $coordinator->sql(q{SELECT get_shard_id_for_distribution_column('orders', $1::bigint)},
		$id);
}

sub home_of ($id)
{
	my $query = 'SELECT nodename FROM pg_dist_shard_placement WHERE shardid = $1';
	return $named{ $coordinator->sql($query, shard_of($id)) };
}

sub other_than ($worker)
{
	return (grep { $_ != $worker } @workers)[0];
}

sub change ($id) { return "UPDATE orders SET version = version + 1 WHERE id = $id" }

# The nodes whose outbox has an event of this topic and entity.
sub holders ($topic, $entity)
{
	my $query = 'SELECT count(*) FROM outbox.event WHERE topic = $1 AND entity = $2';
	return [ map { $_->dir } grep { $_->sql($query, $topic, $entity) } @nodes ];
}

# How many transactions a worker prepared while the coordinator ran $sql.
sub prepared_for ($sql)
{
	my @offsets = map { length $_->log_text } @workers;
	$_->configure(log_statement => 'all') for @workers;
	$coordinator->sql($sql);
	$_->configure(log_statement => 'none') for @workers;
	return scalar grep { $workers[$_]->log_text($offsets[$_]) =~ /PREPARE TRANSACTION/ } 0, 1;
}

subtest 'the extension reaches a worker that was there, and one that is added' => sub {
	$coordinator->sql('SELECT citus_set_coordinator_host($1, 5432)', $coordinator->dir);
	$coordinator->sql('SELECT citus_add_node($1, 5432)', $workers[0]->dir);
	$coordinator->sql($create);
	$coordinator->subscribe(
		'billing', $hook->url,
		topics => '{order*}',
		filter => 'exists($)',
		headers => '{"x-shop": "it\'s"}',
		retry_schedule => '{50ms,100ms}');
	$coordinator->sql('SELECT citus_add_node($1, 5432)', $workers[1]->dir);

	is(scalar uniq(@{ on_each('SELECT outbox.identity()') }), 3, 'each has its own identity');
	is_deeply(on_each('SELECT count(*) FROM outbox.subscriber'), [ 1, 0, 0 ], 'and subscribers');
};

subtest 'a database that had outbox before Citus' => sub {
	$_->sql('CREATE DATABASE older') for @nodes;
	my ($db, $bare, $equipped) = my @dbs = map { $_->session('older') } @nodes;
	$_->sql('CREATE EXTENSION outbox') for $db, $equipped;
	$_->sql('CREATE EXTENSION citus') for @dbs;
	$db->sql('SELECT citus_set_coordinator_host($1, 5432)', $coordinator->dir);
	$db->sql('SELECT citus_add_node($1, 5432)', $_->dir) for @workers;

	is($bare->sqlstate('TABLE outbox.event'), '42P01', 'does not pass it on');
	$db->sql($create);
	is(scalar uniq(map { $_->sql('SELECT outbox.identity()') } @dbs), 3, 'until it is asked again');
};

subtest 'subscribers and grants are copied' => sub {
	my $options = q{SELECT to_jsonb(s) - 'id' - 'origin' FROM outbox.subscriber s};
	for my $timeout (qw(20s 30s))
	{
		$coordinator->sql('UPDATE outbox.subscriber SET timeout = $1', $timeout);
		is_deeply([ map { $_->[2] } @{ $coordinator->rows($page->block('Subscribing')) } ],
			[qw(t t)], 'both workers succeed');
		is_deeply(on_each($options), [ ($coordinator->sql($options)) x 3 ], 'with all options');
	}

	my $granted = q{SELECT has_schema_privilege('shop', 'outbox', 'USAGE')};
	$coordinator->sql(q{CREATE ROLE shop LOGIN});
	$coordinator->sql(q{SELECT outbox_grant('shop', 'emit')});
	is_deeply(on_each($granted), [qw(t f f)], 'a grant acts on one node');
	$coordinator->sql($page->block('Granting'));
	is_deeply(on_each($granted), [qw(t t t)], 'unless it is sent to all');
};

my ($table, $trigger, $capture, $function) = $page->blocks('Emitting');

# Citus cannot pass on several commands that come in one string.
$coordinator->run(qw(psql -X -v ON_ERROR_STOP=1 -f),
	$coordinator->append_file('schema.sql', "$table$trigger$function"));
$coordinator->sql('GRANT ALL ON orders TO shop');
$coordinator->sql("INSERT INTO orders SELECT generate_series(1, $Outbox::Orders::COUNT)");
my ($here, $there) = (1, grep { home_of($_) != home_of(1) } 2 .. $Outbox::Orders::COUNT);
my $secret = $coordinator->sql('SELECT secret FROM outbox.subscriber');

subtest 'a trigger emits on the node that holds the row' => sub {
	my $both = join ';', 'BEGIN', change($here), change($there);
	$coordinator->session('postgres', 'shop')->sql(change($here));
	is(prepared_for("$both; COMMIT"), 2, 'a transaction on two workers has two phases');
	$coordinator->sql("$both; ROLLBACK");
	drain();

	is_deeply(holders('order.changed', $_), [ home_of($_)->dir ], "order $_") for $here, $there;
	is_deeply(Outbox::Orders->received($hook), { $here => [ 1, 2 ], $there => [1] }, 'delivered');
	ok((all { $_->signed_by($secret) } $hook->requests), 'with one secret');
};

subtest 'a two-phase commit that one worker refuses sends nothing from the other' => sub {
	my $refuser = home_of($there);
	$refuser->append_settings(max_prepared_transactions => 1);
	$refuser->restart;
	$refuser->sql(q{BEGIN; PREPARE TRANSACTION 'the only slot'});

	my $both = join ';', 'BEGIN', change($here), change($there), 'COMMIT';
	is($coordinator->session->sqlstate($both), '53200', 'the commit fails');
	$refuser->sql(q{ROLLBACK PREPARED 'the only slot'});
	$refuser->append_settings(max_prepared_transactions => 50);
	$refuser->restart;
	$coordinator->restart;

	$coordinator->sql(change($_)) for $here, $there;
	drain();
	Outbox::Orders->all_arrived($coordinator, $hook, 'only what committed arrives');
};

subtest 'a distributed function' => sub {
	$coordinator->sql('SELECT place_order(101)');
	is_deeply(holders('order.placed', 101), [ home_of(101)->dir ], 'emits beside the row');

	is(prepared_for('BEGIN; SELECT place_order(102); COMMIT'), 0, 'after BEGIN it has one phase');
	is_deeply(holders('order.placed', 102), [ $coordinator->dir ], 'and emits on the coordinator');
	drain();
	is(scalar(grep { $_->{type} eq 'order.placed' } $hook->events), 2, 'each node relays its own');
};

# Two serializable transactions that cannot both commit.  The coordinator finds out last.
subtest 'an event on the coordinator is not atomic with a row on a worker' => sub {
	$coordinator->sql('CREATE TABLE local (n integer)');
	my ($winner, $loser) = map { $coordinator->session } 1, 2;
	$_->sql('BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE local') for $winner, $loser;
	$_->sql('INSERT INTO local VALUES (1)') for $winner, $loser;
	$loser->sql('SELECT place_order(104)');
	$winner->sql('COMMIT');

	is($loser->sqlstate('COMMIT'), '40001', 'the commit fails');
	is($coordinator->sql('SELECT count(*) FROM orders WHERE id = 104'), 1, 'yet the row is there');
	is_deeply(holders('order.placed', 104), [], 'without its event');
};

subtest 'triggers that fire more than once' => sub {
	$coordinator->sql($_)
	  for map { ("CREATE TABLE $_ (id integer PRIMARY KEY)", "SELECT outbox_capture('$_')") }
	  qw(items units);
	$coordinator->sql($_)
	  for 'INSERT INTO items VALUES (1)', q{SELECT create_distributed_table('items', 'id')},
	  q{SELECT create_reference_table('units')}, 'INSERT INTO units VALUES (1)';

	is(scalar @{ holders('items.inserted', 'items:1') }, 2, 'when a filled table is distributed');
	is(scalar @{ holders('units.inserted', 'units:1') }, 3, 'on a reference table');
	$coordinator->sql("DROP TABLE $_") for qw(items units);
};

subtest 'a truncate of a captured table' => sub {
	$coordinator->sql($_)
	  for 'CREATE TABLE logs (id integer PRIMARY KEY) PARTITION BY RANGE (id)',
	  'CREATE TABLE all_logs PARTITION OF logs DEFAULT',
	  q{SELECT create_distributed_table('logs', 'id')},
	  q{SELECT outbox_capture('logs')}, 'INSERT INTO logs VALUES (1)', 'TRUNCATE logs',
	  'DROP TABLE logs';
	is_deeply(
		holders('logs.deleted', 'logs:1'),
		holders('logs.inserted', 'logs:1'),
		'emits beside the row');
	is(scalar @{ holders('logs.deleted', 'logs:1') }, 1, 'and only there');
};

subtest 'a renamed column of a table that had rows before it was distributed' => sub {
	$coordinator->sql($_)
	  for 'CREATE TABLE notes (id integer PRIMARY KEY, body text)',
	  q{INSERT INTO notes VALUES (1, 'a')},
	  'SET client_min_messages = warning', q{SELECT create_distributed_table('notes', 'id')},
	  q{SELECT outbox_capture('notes')},
	  'ALTER TABLE notes RENAME body TO words', 'DROP TABLE notes';
	is_deeply(
		[
			map { $_ eq $coordinator->dir ? 'coordinator' : 'worker' }
			  @{ holders('notes.updated', 'notes:1') }
		],
		['worker'],
		'emits beside the row, and not for the stale copy');
};

subtest 'a capture' => sub {
	$coordinator->sql($capture);
	$coordinator->sql('INSERT INTO orders VALUES (103)');
	is_deeply(holders('orders.inserted', 'orders:103'), [ home_of(103)->dir ], 'beside the row');

	$coordinator->sql($_)
	  for 'ALTER TABLE orders ADD card text',
	  q{SELECT outbox_capture('orders', exclude => '{card}')},
	  'ALTER TABLE orders RENAME card TO number', 'DELETE FROM orders WHERE id = 103';
	drain();
	is_deeply(
		[ map { $_->{data} } grep { $_->{entity} eq 'orders:103' } $hook->events ],
		[
			{ new => { id => 103, version => 0 }, old => undef },
			{ old => { id => 103, version => 0 }, new => undef }
		],
		'the shards follow new options and a renamed column');
};

subtest 'a rotated secret' => sub {
	my $new = $coordinator->sql(q{SELECT outbox_rotate_secret('billing')});
	$coordinator->sql($page->block('Rotating a secret'));
	my $before = $hook->requests;
	$coordinator->sql(change($_)) for $here, $there;
	drain();
	my @requests = splice @{ [ $hook->requests ] }, $before;
	is(scalar(grep { $_->signed_by($secret) && $_->signed_by($new) } @requests),
		4, 'both workers sign with the old and the new');
};

# Makes the receiver refuse what $node has emitted so far, until the result is cleared.
sub refuse_backlog_of ($node)
{
	$node->sql(q{SELECT outbox_pause('billing')});
	$coordinator->sql(change($here));
	my %refused = map { $_->[0] => 1 } @{ $node->rows(<<~'SQL', $here) };
		SELECT id FROM outbox.event WHERE entity = $1 ORDER BY sequence DESC LIMIT 1
		SQL
	$hook->answer(sub ($request) { $refused{ $request->event->{id} } ? 500 : 200 });
	$node->sql(q{SELECT outbox_resume('billing')});
	return \%refused;
}

# The page's four steps for moving $here's shard to the other worker, as functions.
sub steps_of_move ()
{
	my %role = ('worker-1' => home_of($here), 'worker-2' => other_than(home_of($here)));
	my $shard = shard_of($here);
	my @steps;
	for (split /^-- On /m, $page->block('Moving a shard') =~ s/\A-- On //r)
	{
		my $node = /\A(worker-\d)/ ? $role{$1} : $coordinator;
		my $sql = s/\A.*\n//r =~ s/102008/$shard/r =~ s/(worker-\d)/$role{$1}->dir/ger;
		push @steps, sub { $node->session->launch($sql) };
	}
	return @steps;
}

subtest 'the status of the cluster' => sub {
	my $refused = refuse_backlog_of(home_of($here));
	my $dir = home_of($here)->dir;
	$coordinator->becomes(
		$page->block('Status'),
		qr/^\Q$dir\E\|billing\|\w+\|1\|[^|]+\|1\|0\|.*500/m,
		'shows what fails on a worker');
	%$refused = ();
	drain();

	$workers[1]->stop;
	my $status = $coordinator->rows($page->block('Status'));
	is_deeply([ map { $_->[2] } @$status ], [ 'active', 'active', undef ], 'has each node');
	like($status->[2][-1], qr/failed to connect/, 'and says which is away');
	$workers[1]->start;
	$coordinator->restart;
};

subtest 'a move by the page keeps the order, under load' => sub {
	my $refused = refuse_backlog_of(my $old = home_of($here));
	my $writers = Outbox::Orders->start($coordinator, $coordinator->conninfo);
	$hook->wait_for(300 + $hook->events);

	my ($pause, $move, $wait, $resume) = steps_of_move();
	$_->()->finish for $pause, $move;
	isnt(home_of($here), $old, 'the shard has moved');
	$coordinator->sql(change($here));
	$hook->wait_for(100 + $hook->events);

	my $waiting = $wait->();
	%$refused = ();
	$waiting = $wait->() until $waiting->finish->[0][0] eq 't';
	$resume->()->finish;
	$hook->wait_for(300 + $hook->events);
	$writers->stop($coordinator);
	drain();
	Outbox::Orders->all_arrived($coordinator, $hook, 'nothing is lost, invented or out of order');
	is_deeply([ grep { $_->{data}{new} && exists $_->{data}{new}{number} } $hook->events ],
		[], 'the capture on the moved shard keeps its options');
	$coordinator->sql('CALL citus_cleanup_orphaned_resources()');
	is( $old->sql(
			"SELECT count(*) FROM outbox.event WHERE topic ~ 'deleted|truncated' AND topic ^@ 'orders'"
		),
		0,
		'and dropping the old shard takes no row from receivers');
	note scalar($hook->events) . ' events arrived';
};

subtest 'a plain move lets new events overtake' => sub {
	$coordinator->sql(q{SELECT outbox_uncapture('orders')});
	my $refused = refuse_backlog_of(my $old = home_of($here));
	my $version = $coordinator->sql("SELECT version FROM orders WHERE id = $here");
	$hook->forget;

	(steps_of_move())[1]->()->finish;
	$coordinator->sql(change($here));
	$hook->wait_for(1);
	%$refused = ();
	drain();
	is_deeply(
		[ map { $_->{version} } @{ $hook->data } ],
		[ $version + 1, $version ],
		'both arrive, the newer first, and the move emits nothing');
};

done_testing;
