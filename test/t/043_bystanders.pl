# What one user does in an unusual order must not reach other users, or the relay.
use Outbox::Test;

my $node = Outbox::Cluster->new;

sub await_changes ()
{
	return wait_until('the change', sub { !$node->sql('SELECT count(*) FROM outbox.change') });
}

subtest 'lastval() is the caller\'s own' => sub {
	$node->sql(<<~'SQL');
		CREATE ROLE app LOGIN;
		CREATE TABLE orders (id serial);
		GRANT ALL ON orders, orders_id_seq TO app;
		SELECT setval('orders_id_seq', 880), outbox_grant('app', 'emit');
		SQL
	my $app = $node->session('postgres', 'app');
	$app->sql('INSERT INTO orders DEFAULT VALUES');
	$app->emit_many(3000, 'i');
	is($app->sql('SELECT lastval()'), 881, 'after emits');
};

for my $options ([ batch_size => 10 ], [ filter => '$ != "dull"' ])
{
	scenario $node, "a skip behind a request in flight, with $options->[0]" => sub ($hook) {
		$node->subscribe('s', $hook->url, @$options);
		$hook->answer({ hold => 1 });
		$node->emit('a', 'first');
		$hook->wait_for_requests(1);
		my $id = $node->emit('a', 'skipped');
		$node->emit('a', 'last');
		$node->becomes('SELECT sum(size) FROM outbox.chunk', 3, 'all are routed');
		$node->sql(q(SELECT outbox_skip('s', $1)), $id);
		await_changes();
		$hook->answer(200)->release;
		$node->drain;
		is_deeply($hook->data, [qw(first last)], 'the skipped event is not sent');
	};
}

scenario $node, 'an open skip of an event that then dies' => sub ($hook) {
	$node->subscribe('s', $hook->url, max_attempts => 1);
	$hook->answer({ hold => 1 });
	my $id = $node->emit('bad', 'bad');
	$hook->wait_for_requests(1);
	my $open = $node->begin;
	$open->sql(q(SELECT outbox_skip('s', $1)), $id);
	$hook->answer(sub ($request) { $request->entity eq 'bad' ? 400 : 200 })->release(400);
	$hook->wait_for_requests(2);
	$node->emit('good', 'good');
	$hook->wait_for(1);
	is_deeply($hook->data, ['good'], 'others are served meanwhile');
	$open->sql('ROLLBACK');
	$node->becomes('SELECT state FROM outbox.failures', 'dead', 'and the dead letter is not lost');
};

scenario $node, 'a TRUNCATE with the triggers disabled' => sub ($hook) {
	$node->subscribe('old', $hook->url('/old'));
	$node->emit('a', 1);
	$node->drain;
	$node->sql(<<~'SQL');
		ALTER TABLE outbox.subscriber DISABLE TRIGGER ALL;
		TRUNCATE outbox.subscriber;
		ALTER TABLE outbox.subscriber ENABLE TRIGGER ALL;
		SQL
	$node->emit('a', 2);
	$node->becomes('SELECT (SELECT read_to FROM outbox.cursor) = max(sequence) FROM outbox.event',
		't', 'the next event is read');
	is_deeply($hook->data, [1], 'and not sent to the subscriber that is gone');
};

scenario $node, 'hanging receivers of large events' => sub ($hook) {
	$node->subscribe("silent$_", $hook->url("/silent$_"), topics => '{large}') for 1 .. 3;
	$node->subscribe('well', $hook->url('/well'), topics => '{medium}');
	$hook->answer(sub ($request) { $request->{path} eq '/well' ? 200 : { hold => 1 } });
	$node->sql(q(SELECT outbox_emit('large', 'a', to_jsonb(repeat('x', 9000000)))));
	$hook->wait_for_requests(3);
	$node->sql(q(SELECT outbox_emit('medium', 'a', to_jsonb(repeat('x', 200000)))));
	$hook->wait_for(1, '/well');
	is(scalar $hook->held, 3, 'leave memory for another subscriber while they hang');
};

done_testing;
