# max_attempts, and what outbox_retry and outbox_discard do with failing and dead events.
use Outbox::Test;

my $node = Outbox::Cluster->new(settings => { 'outbox.retention' => 0 });
my $FAILURES = 'SELECT entity, state, attempts, last_status FROM outbox.failures ORDER BY sequence';
my $COUNTS = 'SELECT backlog, failing, dead, delivered FROM outbox.status';
my @QUICK = (retry_schedule => '{10ms}');

sub refuse_bad ($request)
{
	return (grep { $_->{data} =~ /^bad/ } @{ $request->{events} }) ? 400 : 200;
}

scenario $node, 'a dead letter' => sub ($hook) {
	$node->subscribe('s', $hook->url, @QUICK, max_attempts => 3);
	$hook->answer(\&refuse_bad);
	my %id = map { $_ => $node->emit($_, "bad $_") } qw(a b c);
	$node->emit('a', 'next');
	$node->drain;
	is_deeply($hook->data, ['next'], 'lets its entity and outbox_wait go on');
	is($hook->requests, 10, 'after just max_attempts');
	is($node->sql($FAILURES), "a|dead|3|400\nb|dead|3|400\nc|dead|3|400", 'is listed');
	is($node->sql($COUNTS), '0|0|3|1', 'and counted');
	$node->becomes('SELECT count(*) FROM outbox.event', 3, 'outlasts the retention');

	is($node->sql("SELECT outbox_retry('s', '$id{a}')"), 1, 'can be retried');
	$node->drain;
	is($hook->requests, 13, 'with all of its attempts again');
	is($node->sql($COUNTS), '0|0|3|1', 'and can die again');

	is($node->sql("SELECT outbox_discard('s', '$id{b}')"), 1, 'can be discarded');
	is($node->sql("SELECT outbox_discard('s', '$id{b}')"), 0, 'once');
	is($node->sql("SELECT outbox_retry('s', '$id{b}')"), 0, 'for good');

	$node->sql("BEGIN; SELECT outbox_discard('s'), outbox_retry('s'); ROLLBACK");
	$node->restart;
	$hook->answer(200);
	is($node->sql("SELECT outbox_retry('s')"), 2, 'the others survive a rollback and a restart');
	$node->drain;
	is_deeply([ sort @{ $hook->data } ], [ 'bad a', 'bad c', 'next' ], 'and are delivered');
	is($node->sql($COUNTS), '0|0|0|3', 'which clears them');
	$node->becomes('SELECT count(*) FROM outbox.event', 0, 'and lets them all expire');
};

scenario $node, 'an event that alone gets 503' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{1h}', max_attempts => 2);
	$hook->answer(sub ($request) { $request->entity eq 'bad' ? 503 : 200 });
	$node->emit('good', 1);
	$node->drain;
	$node->emit('bad', 2);
	$node->becomes($FAILURES, 'bad|retrying|1|503', 'fails');
	$node->emit('good', 3);
	$node->becomes($COUNTS, '1|1|0|2', 'while another succeeds');
	$node->restart;
	$node->sql("SELECT outbox_retry('s')");
	$node->becomes($FAILURES, 'bad|dead|2|503', 'which the next relay still holds against it');
};

scenario $node, 'outbox_retry of a failing event' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{1h}');
	$hook->answer(400);
	my ($first) = map { $node->emit($_, $_) } qw(a b);
	$node->becomes($FAILURES, "a|retrying|1|400\nb|retrying|1|400", 'two wait for an hour');
	is($node->sql("SELECT outbox_discard('s')"), 0, 'outbox_discard leaves them alone');

	$hook->answer(200);
	is($node->sql("SELECT outbox_retry('s', '$first')"), 1, 'one is retried');
	$node->becomes($FAILURES, 'b|retrying|1|400', 'alone');
	$node->restart;
	is($node->sql("SELECT outbox_retry('s')"), 1, 'and then the rest');
	$node->drain;
	is_deeply($hook->data, [qw(a b)], 'both arrive');
};

scenario $node, 'dead letters of one entity' => sub ($hook) {
	$node->subscribe('s', $hook->url, @QUICK, max_attempts => 1);
	$hook->answer(400);
	$node->emit_many(20, "'a'");
	$node->drain;
	$hook->answer(200);
	$node->sql("SELECT outbox_pause('s')");
	is($node->sql("SELECT outbox_retry('s')"), 20, 'are retried while paused');
	$node->becomes($COUNTS, '20|0|0|0', 'and are backlog again');
	$node->sql("SELECT outbox_resume('s')");
	$node->drain;
	is_deeply($hook->data, [ 1 .. 20 ], 'they come in order');
};

scenario $node, 'max_attempts set later' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{10ms,10ms,1h}');
	$hook->answer(400);
	$node->emit('a', 1);
	$node->becomes($FAILURES, 'a|retrying|3|400', 'an event is failing');
	$node->sql('UPDATE outbox.subscriber SET max_attempts = 2');
	$node->becomes($FAILURES, qr/^a\|dead/, 'the limit applies to it');
};

scenario $node, 'an outage' => sub ($hook) {
	$node->subscribe('s', $hook->url, @QUICK, max_attempts => 2);
	$hook->answer(503);
	$node->emit_many(5, 'i');
	$hook->wait_for_requests(8);
	$node->becomes('SELECT state, dead FROM outbox.status', 'backing_off|0', 'kills nothing');
	$hook->answer(200);
	$node->drain;
	is($node->sql($COUNTS), '0|0|0|5', 'and all arrives afterwards');
};

scenario $node, 'in batches' => sub ($hook) {
	$node->subscribe('s', $hook->url, @QUICK, max_attempts => 2, batch_size => 50);
	$hook->answer(\&refuse_bad);
	$node->sql(
		q{SELECT outbox_emit('t', i % 7, to_jsonb(CASE WHEN i % 100 = 50 THEN 'bad' ELSE '' END || i))
		  FROM generate_series(1, 300) i});
	$node->drain;
	is_deeply(
		[ sort { $a <=> $b } @{ $hook->data } ],
		[ grep { $_ % 100 != 50 } 1 .. 300 ],
		'a refused event takes no batch mate with it');
	$hook->in_order('order is kept');
	is($node->sql($COUNTS), '0|0|3|297', 'and only the refused ones die');

	my %bodies;
	$bodies{ $_->{headers}{'webhook-id'} }{ $_->{body} } = 1 for $hook->requests;
	is(grep({ keys %$_ > 1 } values %bodies), 0, 'a webhook-id never has two contents');
};

scenario $node, 'skipped and erased behind a batch in flight' => sub ($hook) {
	$node->subscribe('s', $hook->url, batch_size => 10);
	$hook->answer({ hold => 1 });
	$node->emit('held', 'first');
	$hook->wait_for_requests(1);
	my ($skipped, $erased) = map { $node->emit('held', $_) } qw(skipped erased last);
	$node->becomes(
		'SELECT sum(size) FROM outbox.chunk JOIN outbox.subscriber s ON s.id = subscriber',
		4, 'three wait');
	$node->sql("SELECT outbox_skip('s', \$1)", $skipped);
	$node->sql('DELETE FROM outbox.event WHERE id = $1', $erased);
	$node->becomes('SELECT count(*) FROM outbox.change', 0, 'the relay hears of it');
	$hook->answer(200)->release;
	$node->drain;
	is_deeply($hook->data, [qw(first last)], 'the next batch has neither');
};

done_testing;
