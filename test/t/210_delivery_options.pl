# Formats, batches, headers, rotation, and the options that set the pace.
use Outbox::Test;

use List::Util qw(max);
use POSIX qw(setlocale strftime LC_TIME);

my $node = Outbox::Cluster->new;
setlocale(LC_TIME, 'C');

scenario $node, 'formats' => sub ($hook) {
	$node->subscribe($_, $hook->url("/$_"), format => $_) for qw(raw cloudevents);
	$node->subscribe('batch', $hook->url('/batch'), batch_size => 10);
	my $id = $node->sql(q{SELECT outbox_emit('order.placed', 881, '{"total": 129.90}')});
	$node->drain;
	my ($raw, $cloud, $batch) = map { $hook->requests("/$_") } qw(raw cloudevents batch);
	is($raw->{body}, '{"total": 129.90}', 'raw is the payload alone');
	is($raw->{headers}{'webhook-id'}, $id, 'with the id in a header');
	is_deeply(
		[ @{ $cloud->event }{qw(specversion id type subject partitionkey)} ],
		[ '1.0', $id, 'order.placed', 881, 881 ],
		'a CloudEvent has the entity twice');
	like($cloud->{body}, qr/"sequence":"0+[1-9]\d*"/, 'and a padded sequence');
	like($batch->{body}, qr/\A\[\{"id":"$id".*\}\]\z/, 'a batch of one is an array');
};

scenario $node, 'batches' => sub ($hook) {
	$node->subscribe('s', $hook->url, batch_size => 100);
	$node->emit_many(2000, 'i % 30');
	$node->drain;
	is($hook->events, 2000, 'carry every event');
	is(max(map { scalar @{ $_->{events} } } $hook->requests), 100, 'up to batch_size each');
	$hook->in_order('in order within and across them');

	$hook->forget;
	$node->sql(
		"SELECT outbox_emit('t', i, to_jsonb(repeat('x', 300000))) FROM generate_series(1, 20) i");
	$node->drain;
	is($hook->events, 20, 'large events arrive');
	cmp_ok(max(map { length $_->{body} } $hook->requests), '<', 1_100_000, 'under a cap in bytes');
};

scenario $node, "an event's headers" => sub ($hook) {
	my @own = (headers => '{"Authorization": "ours"}');
	my $secret = $node->subscribe('single', $hook->url('/single'), @own);
	$node->subscribe('batch', $hook->url('/batch'), @own, batch_size => 2);
	my $id = $node->sql(q{SELECT outbox_emit('t', 'a', '1', headers => $1)},
		'{"traceparent": "00-1", "authorization": "x", "Webhook-Id": "x", "User-Agent": "x"}');
	$node->emit('a', 2);
	$node->drain;
	my ($first, $second) = $hook->requests('/single');
	is_deeply(
		[ @{ $first->{headers} }{qw(traceparent authorization webhook-id)} ],
		[ '00-1', 'ours', $id ],
		"are sent, but replace neither ours nor the subscriber's");
	like($first->{headers}{'user-agent'}, qr{^outbox/[\d.]+$}, 'nor the user agent');
	ok($first->signed_by($secret), 'the request is signed');
	is($second->{headers}{traceparent}, undef, 'the next event has none of them');

	my ($batch) = $hook->requests('/batch');
	is_deeply($batch->event->{headers}, { traceparent => '00-1' }, 'in a batch they are a member');
	is($batch->{headers}{traceparent}, undef, 'and not on the request');
};

scenario $node, 'idempotency_key' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $emit = sub ($topic, $entity, $data) {
		$node->sql("SELECT outbox_emit(\$1, \$2::text, \$3, idempotency_key => 'k')",
			$topic, $entity, $data);
	};
	my $first = $emit->('t', 'a', 1);
	is($emit->('t', 'a', 2), $first, 'a repeat returns the first id');
	$emit->(@$_) for [ 'other', 'a', 3 ], [ 't', 'b', 4 ], [ 't', undef, 5 ], [ 't', undef, 6 ];
	$node->drain;
	is($emit->('t', 'a', 7), $first, 'also once that is delivered');
	$node->sql('DELETE FROM outbox.event WHERE id = $1', $first);
	$emit->('t', 'a', 8);
	$node->drain;
	is_deeply(
		[ sort @{ $hook->data } ],
		[ 1, 3, 4, 5, 8 ],
		'a key counts for one topic and entity, while its event is kept');
};

scenario $node, 'rotation' => sub ($hook) {
	my @secrets = $node->subscribe('s', $hook->url);
	my $signers = sub {
		$node->emit('a', 1);
		$node->drain;
		my $request = ($hook->requests)[-1];
		return join ' ', grep { $request->signed_by($secrets[$_]) } keys @secrets;
	};
	push @secrets, $node->sql("SELECT outbox_rotate_secret('s')");
	is($signers->(), '0 1', 'both secrets sign');
	push @secrets, $node->sql("SELECT outbox_rotate_secret('s', overlap => '300ms')");
	$node->becomes('SELECT old_secret_until < now() FROM outbox.subscriber', 't',
		'an overlap ends');
	is($signers->(), '2', 'and then only the new one signs');
	push @secrets, $node->sql("SELECT outbox_rotate_secret('s', '0')");
	is($signers->(), '3', 'as with no overlap');
};

# These compare times only where a slow machine cannot make them fail.
scenario $node, 'rate_limit' => sub ($hook) {
	$node->subscribe('s', $hook->url('/s'), rate_limit => 0.001);
	$node->subscribe('free', $hook->url('/free'));
	$node->emit_many(30, 'i');
	$node->drain('free');
	$hook->wait_for(1, '/s');
	is($hook->requests('/s'), 1, 'holds back its own subscriber');
	$node->restart;
	pause(0.3);
	is($hook->requests('/s'), 1, 'across a restart');

	my $start = now();
	$node->sql("UPDATE outbox.subscriber SET rate_limit = 20 WHERE name = 's'");
	$node->drain;
	cmp_ok(now() - $start, '>', 0.4, 'and a new rate applies');
};

my %retry_after = (
	seconds => 600,
	'a date' => strftime('%a, %d %b %Y %H:%M:%S GMT', gmtime time + 600),
	'a year' => 31_536_000);

for my $form (sort keys %retry_after)
{
	scenario $node, "Retry-After as $form" => sub ($hook) {
		$node->subscribe('s', $hook->url, retry_schedule => '{10ms}');
		$hook->answer({ status => 503, headers => { 'retry-after' => $retry_after{$form} } });
		$node->emit('a', 1);
		$node->becomes(
			"SELECT retry_after_until - now() BETWEEN '5 min' AND '1h' FROM outbox.progress"
			  . ' JOIN outbox.subscriber ON id = subscriber',
			't',
			'is taken, up to an hour');
		$hook->answer(200);
		$node->emit('b', 2);
		$node->sql(
			"UPDATE outbox.subscriber SET rate_limit = 100; SELECT outbox_rotate_secret('s')");
		pause(0.2);
		is($hook->requests, 1, 'and holds the whole subscriber');
		$node->sql("SELECT outbox_retry('s')");
		$node->drain;
		is($hook->events, 2, 'until an operator says otherwise');
	};
}

scenario $node, 'concurrency' => sub ($hook) {
	$node->subscribe('s', $hook->url, max_in_flight => 64, timeout => '5min');
	$hook->answer({ hold => 1 });
	$node->emit_many(2000, 'i');
	my @waves;
	until ($hook->events == 2000 || (@waves && $waves[-1] == 64))
	{
		wait_until('requests', sub { scalar $hook->held });
		pause(0.03);
		push @waves, scalar $hook->held;
		$hook->release;
	}
	cmp_ok($waves[0], '<', 64, 'starts low');
	is(max(@waves), 64, 'and widens to max_in_flight');
};

done_testing;
