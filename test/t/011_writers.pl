# Many writers at once: exactly the committed events arrive, once each and in order.
#
# A writer can lose the processor between taking a sequence number and inserting its row.  A reader
# that passed such a number would lose the event, and here that happens many times a second.
use Outbox::Test;

my $node = Outbox::Cluster->new;
$node->sql('CREATE TABLE committed (id uuid)');

sub run_writers ($clients, $transactions, $script)
{
	$node->sql('TRUNCATE committed');
	my $file = $node->append_file("script-$clients.sql", $script);
	$node->run(qw(pgbench -n -M prepared -j 2 -c), $clients, '-t', $transactions, '-f', $file);
	$node->drain;
	return;
}

sub got_what_committed ($hook, $path)
{
	my %pending = map { $_->[0] => 1 } @{ $node->rows('SELECT id FROM committed') };
	cmp_ok(keys %pending, '>', 1000, "$path: events were committed");
	is(scalar(grep { !delete $pending{ $_->{id} } } $hook->events($path)), 0, "$path: no ghosts");
	is(keys %pending, 0, "$path: none is lost");
	is($hook->repeats($path), 0, "$path: none is repeated");
	return;
}

scenario $node, 'short transactions' => sub ($hook) {
	$node->subscribe('s', $hook->url('/s'));
	run_writers(32, 600, <<~'SQL');
		\set entity random(1, 200)
		INSERT INTO committed SELECT outbox_emit('test', :entity::int, '0');
		SQL
	got_what_committed($hook, '/s');
	$hook->in_order('in order');
};

scenario $node,
  'rollbacks, savepoints and prepared transactions, to a flaky receiver' => sub ($hook) {
	$node->subscribe($_, $hook->url("/$_"), retry_schedule => '{5ms}') for qw(steady flaky);
	$hook->answer(
		sub ($request) {
			return 200 if $request->{path} eq '/steady';
			return { status => rand() < 0.05 ? 500 : 200, delay => rand(0.002) };
		});
	$node->sql(<<~'SQL');
		CREATE FUNCTION emit_some() RETURNS void LANGUAGE sql AS $$
			INSERT INTO committed
			SELECT outbox_emit('test', (random() * 40)::int, '0')
			FROM generate_series(0, (random() * 2)::int)
		$$
		SQL
	run_writers(8, 200, <<~'SQL');
		\set ending random(1, 10)
		\set nap random(0, 3000)
		BEGIN;
		SELECT emit_some();
		SAVEPOINT p;
		SELECT emit_some();
		\sleep :nap us
		\if :ending <= 2
			ROLLBACK;
		\elif :ending <= 4
			ROLLBACK TO p;
			COMMIT;
		\elif :ending = 5 AND :client_id = 0
			PREPARE TRANSACTION 'p';
			\sleep :nap us
			COMMIT PREPARED 'p';
		\else
			COMMIT;
		\endif
		SQL
	got_what_committed($hook, $_) for qw(/steady /flaky);
	$hook->in_order('in order, and one at a time for an entity');
  };

done_testing;
