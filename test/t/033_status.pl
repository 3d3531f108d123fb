# What outbox.status and outbox.failures tell an operator.
use Outbox::Test;

my $node = Outbox::Cluster->new;
my $COUNTS = 'SELECT state, backlog, failing, dead, delivered FROM outbox.status';

scenario $node, 'a healthy subscriber' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->becomes($COUNTS, 'active|0|0|0|0', 'starts at zero');
	is($node->sql('SELECT last_success_at, last_error, blocked_by FROM outbox.status'),
		'||', 'with no history');

	my $start = $node->sql('SELECT now()');
	$node->emit_many(7, 'i');
	$node->becomes($COUNTS, 'active|0|0|0|7', 'counts deliveries');
	$node->becomes(
		"SELECT last_success_at BETWEEN '$start'::timestamptz - interval '1 s'
		 AND clock_timestamp() + interval '1 s' FROM outbox.status", 't', 'and dates the last');
	$node->restart;
	$node->becomes($COUNTS, 'active|0|0|0|7', 'across a restart');

	for my $delivered (8 .. 11)
	{
		$node->emit('a', 1);
		$node->becomes($COUNTS, "active|0|0|0|$delivered",
			'and whether or not its rows have moved');
		$node->sql('VACUUM FULL outbox.progress, outbox.cursor') if $delivered % 2;
	}
};

scenario $node, 'a backlog' => sub ($hook) {
	$node->subscribe('s', $hook->url, topics => '{test}');
	$node->sql("SELECT outbox_pause('s')");
	$node->emit_many(20, 'i', 'unwanted');
	$node->sql("BEGIN; SELECT outbox_emit('test', 'a', '0'); ROLLBACK");
	$node->emit_many(5, 'i');
	$node->becomes($COUNTS, 'paused|5|0|0|0', 'counts only committed events that match');
	$node->becomes(
		"SELECT oldest_age BETWEEN '1 s' AND clock_timestamp() - min(emitted_at) + '1 s'
		 FROM outbox.status, outbox.event GROUP BY oldest_age", 't', 'and grows old');

	$node->emit_many(99_995, 'i');
	$node->becomes('SELECT backlog FROM outbox.status', 100_000, 'is exact up to 100,000');
};

scenario $node, 'behind a bulk transaction' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $bulk = $node->begin;
	$bulk->emit_many(50_000, 'i');
	$node->emit_many(10, 'i');
	$node->emit('unrelated', 1);
	$node->becomes($COUNTS, 'active|10|0|0|1', 'the events that wait for it are counted');
	$bulk->sql('ROLLBACK');
};

scenario $node, 'a failing event' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{10ms,10ms,1h}');
	$hook->answer(
		sub ($r) { $r->entity eq 'bad' ? { status => 422, body => 'no such order' } : 200 });
	my $id = $node->emit('bad', 1, 'order.paid');
	$node->emit($_, 2) for qw(bad good);

	my $failures = "SELECT subscriber, event_id, topic, entity, state, attempts, last_status,
		last_response, last_error LIKE '%422%', next_attempt_at > now() + '45 min'
		FROM outbox.failures";
	my $row = "s|$id|order.paid|bad|retrying|3|422|no such order|t|t";
	$node->becomes($failures, $row, 'has a row, and those behind it have none');
	$node->becomes($COUNTS, 'active|2|1|0|1', 'is counted');
	$node->becomes('SELECT last_error FROM outbox.status', qr/422/, 'and is the last error');

	$node->restart;
	is($node->sql($failures), $row, 'the row survives a restart');
	$node->sql("SELECT outbox_unsubscribe('s')");
	is($node->sql($failures), '', 'and goes with its subscriber');
};

scenario $node, 'blocked_by' => sub ($hook) {
	my $query = 'SELECT blocked_by FROM outbox.status';
	$node->subscribe('s', $hook->url);
	my ($idle, $older, $newer) = map { $node->begin } 1 .. 3;
	$idle->sql('SELECT pg_current_xact_id()');
	$older->sql('SAVEPOINT p');
	$_->emit('a', 1) for $older, $newer;
	$node->emit('a', 2);

	my ($older_pid, $newer_pid) = map { $_->pid } $older, $newer;
	$node->becomes($query, qr/\b$older_pid\b/, 'is the oldest open transaction with events');
	$older->sql("PREPARE TRANSACTION 'stuck-gid'");
	$node->becomes($query, qr/stuck-gid/, 'or its gid, once prepared');
	$node->sql("COMMIT PREPARED 'stuck-gid'");
	$node->becomes($query, qr/\b$newer_pid\b/, 'then the next');
	$newer->sql('COMMIT');
	$node->becomes($query, '', 'and then nothing');
};

done_testing;
