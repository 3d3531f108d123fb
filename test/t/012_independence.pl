# Nobody waits for anybody else: a failing or deep entity, or a bad subscriber, holds only itself.
use Outbox::Test;

my $node = Outbox::Cluster->new;

scenario $node, 'a failing entity with a deep backlog' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{20ms}');
	$hook->answer(sub ($request) { $request->entity eq 'bad' ? 422 : 200 });
	$node->emit_many(12_000, "'bad'");
	$node->emit('good', 'good');
	$hook->wait_for(1);
	$node->becomes('SELECT entity, attempts > 3 FROM outbox.failures', 'bad|t', 'is retried');

	$node->restart('immediate');
	$node->emit('bad', 12_001);
	$node->emit('good', 'good');
	$hook->wait_for(2);
	is(scalar(grep { $_->entity eq 'bad' && $_->data != 1 } $hook->requests),
		0, 'nothing overtakes its first event, even after a crash');

	$hook->forget->answer(200);
	$node->drain;
	is_deeply([ grep { $_ ne 'good' } @{ $hook->data } ], [ 1 .. 12_001 ], 'all follow in order');
	$node->becomes('SELECT count(*) FROM outbox.failures', 0, 'and the failure is gone');
};

scenario $node, 'a slow entity with a deep backlog' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$hook->answer(sub ($request) { +{ delay => $request->entity eq 'deep' ? 1 : 0 } });
	$node->emit_many(150_000, "'deep'");
	$node->emit_many(100, 'i');
	wait_until(
		'the shallow entities',
		sub {
			100 == grep { $_->{entity} ne 'deep' } $hook->events;
		});
	$hook->in_order('does not starve the others');
};

scenario $node, 'a few deep entities' => sub ($hook) {
	$node->subscribe('s', $hook->url, batch_size => 500, timeout => '5min');
	$hook->answer(sub ($request) { +{ hold => $request->{events}[0]{entity} ne 'good' } });
	$node->emit_many(60_000, 'i % 3');
	$hook->wait_for_requests(3);
	$node->emit('good', 'good');
	$hook->wait_for(1);
	$node->becomes('SELECT backlog FROM outbox.status', 60_000, 'let another by');
	is($node->sql('SELECT count(*) FROM outbox.parked'), 0, 'with no row for each event');

	$node->sql("DELETE FROM outbox.event WHERE payload BETWEEN '30001' AND '40000'");
	$hook->answer(200)->release;
	$node->drain;
	is_deeply(
		[ sort { $a <=> $b } grep { $_ ne 'good' } @{ $hook->data } ],
		[ 1 .. 30_000, 40_001 .. 60_000 ],
		'each comes once, unless it was erased');
	$hook->in_order('and in order');
};

scenario $node, 'many failing entities' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{20ms}');
	$hook->answer(sub ($request) { $request->entity eq 'good' ? 200 : 400 });
	$node->emit_many(400, 'i');
	$node->emit('good', 'good');
	$hook->wait_for(1);
	is_deeply($hook->data, ['good'], 'do not hide a healthy one');

	$hook->answer(200);
	$node->drain;
	is($hook->events, 401, 'and all recover');
};

scenario $node, 'entities whose requests hang' => sub ($hook) {
	$node->subscribe('s', $hook->url, timeout => '5min');
	$hook->answer(sub ($request) { +{ hold => $request->entity ne 'good' } });
	$node->emit_many(12, 'i');
	$node->emit('good', 'good');
	$hook->wait_for(1);
	is_deeply($hook->data, ['good'], 'do not hold back a healthy one');
};

scenario $node, 'entities that always get a 503' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$hook->answer(sub ($request) { $request->entity eq 'good' ? 200 : 503 });
	$node->emit_many(5, 'i');
	$hook->wait_for_requests(10);
	$node->emit_many(200, "'good'");
	$hook->wait_for(200);
	is_deeply($hook->data, [ 1 .. 200 ], 'look like an outage, but do not hold back a healthy one');
};

scenario $node, 'subscribers that fail, hang and refuse connections' => sub ($hook) {
	my $gone = Outbox::Receiver->new;
	my %reply = ('/failing' => 500, '/silent' => { hold => 1 }, '/healthy' => 200);
	$hook->answer(sub ($request) { $reply{ $request->{path} } });
	$gone->answer({ reset => 1 });
	$node->subscribe($_, $hook->url("/$_"), timeout => '5min') for qw(failing silent healthy);
	$node->subscribe('resetting', $gone->url);

	$node->emit_many(5000, 'i % 500');
	$node->drain('healthy');
	is($hook->events('/healthy'), 5000, 'do not hold back a healthy one');
	$hook->in_order('which gets its events in order');
};

scenario $node, 'a relay that does not run' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->emit('a', 0);
	$node->drain;

	my $relay = $node->relay_pid;
	$node->becomes("SELECT wait_event_type FROM pg_stat_activity WHERE pid = $relay",
		qr/Extension|Activity/, 'the relay is idle');
	kill 'STOP', $relay;
	my $emitted = eval { $node->emit_many(2000, "'a'") };
	kill 'CONT', $relay;
	is($emitted, 2000, 'does not make outbox_emit wait');
	$node->drain;
	is_deeply($hook->data, [ 0 .. 2000 ], 'and catches up');
};

done_testing;
