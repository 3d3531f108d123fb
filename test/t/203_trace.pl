# outbox_trace, outbox_ping and outbox_wait: finding out why a webhook is late.
use Outbox::Test;

my $node = Outbox::Cluster->new;

sub trace_of ($entity)
{
	return "SELECT state, waiting_for FROM outbox_trace(entity => '$entity')";
}

scenario $node, 'each state' => sub ($hook) {
	$node->emit('o', 'early');
	$node->subscribe(
		's', $hook->url,
		topics => '{test}',
		filter => '$ != "dull"',
		retry_schedule => '{1h}');
	$hook->answer(sub ($r) { $r->data =~ /^bad/ ? 422 : 200 });
	$node->emit('o', 'unwanted', 'other');
	my %id = map { $_ => $node->emit('o', $_) } qw(fine dull bad1 bad2 bad3 behind);
	for my $bad (qw(bad1 bad2 bad3))
	{
		$node->becomes("SELECT state FROM outbox_trace('$id{$bad}')", 'retrying', "$bad fails");
		$node->sql("SELECT outbox_skip('s', '$id{$bad}')") if $bad ne 'bad3';
	}
	$node->sql("SELECT outbox_discard('s', '$id{bad1}')");
	is($node->sql(trace_of('o')), <<~"END" =~ s/\n\z//r, 'is told, with what it waits for');
		not_subscribed|
		not_subscribed|
		delivered|
		filtered|
		discarded|
		dead|outbox_retry or outbox_discard
		retrying|its next attempt
		pending|event $id{bad3}, which is failing: HTTP status 422
		END
	is( $node->sql(
			"SELECT attempts, last_status, next_attempt_at > now() + '45 min' FROM outbox_trace(event_id => \$1)",
			$id{bad3}),
		'1|422|t',
		'a failure has its details');
	is($node->sql('SELECT count(*) FROM outbox_trace(gen_random_uuid())'),
		0, 'an unknown id has no row');
	is($node->sqlstate("SELECT outbox_skip('s', '$id{fine}')"),
		'55000', 'what is delivered cannot be skipped');
	is($node->sqlstate("SELECT outbox_skip('s', '$id{bad2}')"),
		'00000', 'what is dead can be, again');
};

scenario $node, 'other options' => sub ($hook) {
	my $states = "SELECT string_agg(state, ' ' ORDER BY sequence) FROM outbox_trace(entity => 'p')";
	my $settle = sub (@statements) {
		$node->sql($_) for @statements;
		$node->becomes('SELECT count(*) FROM outbox.change', 0, 'the relay has heard');
	};
	$node->emit('p', 'early', 'a');
	$node->subscribe('s', $hook->url, topics => '{a}', filter => '$ != "dull"');
	$node->emit('p', @$_) for [ 'other', 'b' ], [ 'dull', 'a' ], [ 'sent', 'a' ];
	$node->drain;
	my $first = 'not_subscribed not_subscribed filtered delivered';

	$settle->("UPDATE outbox.subscriber SET topics = '{*}', filter = NULL");
	is($node->sql($states), $first, 'wider ones do not make old events delivered');

	$settle->("SELECT outbox_pause('s')");
	$node->emit('p', @$_) for [ 'dropped', 'a' ], [ 'kept', 'b' ];
	$node->becomes('SELECT sum(size) FROM outbox.chunk', 2, 'two are pending');
	$settle->("UPDATE outbox.subscriber SET topics = '{b}'", "SELECT outbox_resume('s')");
	$node->drain;
	is($node->sql($states), "$first dropped delivered", 'narrower ones change only the backlog');

	$settle->("UPDATE outbox.subscriber SET topics = '{a,b}'");
	is($node->sql($states), "$first dropped delivered", 'what was dropped stays so');
	is_deeply($hook->data, [qw(sent kept)], 'as the receiver knows');

	$settle->("SELECT outbox_replay('s', '-infinity', entity => 'p')");
	$node->drain;
	is($node->sql($states), join(' ', ('delivered') x 6), 'until a replay sends it');

	$node->configure('outbox.retention' => 0);
	$node->becomes(
		'SELECT (SELECT count(*) FROM outbox.acknowledgement), count(*) FROM outbox.former_options',
		'0|0',
		'the record goes with its events');
	$node->configure('outbox.retention' => '3d');
};

scenario $node, 'a filter on times' => sub ($hook) {
	my $tokyo = $node->session;
	$tokyo->sql("SET timezone = 'Asia/Tokyo'");
	$node->sql(q(SELECT outbox_emit('t', 'z', '{"at": "2027-01-01 03:00:00"}')));
	$tokyo->subscribe(
		's', $hook->url,
		since => '-infinity',
		filter => 'strict $.at.datetime() > "2027-01-01 00:00:00+00".datetime()');
	$node->drain;
	is($hook->events, 1, 'is in UTC for since, as it is in the relay');
	is($tokyo->sql(trace_of('z')), 'delivered|', 'and for a trace');
};

scenario $node, 'an event that is dead, and failing again' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{1h}', max_attempts => 2);
	$hook->answer(sub ($r) { $r->data eq 'bad' ? 500 : 200 });
	my $id = $node->emit('twice', 'bad');
	$node->becomes('SELECT failing FROM outbox.status', 1, 'fails');
	$node->sql("SELECT outbox_replay('s', '-infinity', entity => 'twice')");
	$node->emit('twice', 'good');
	$node->sql("SELECT outbox_retry('s')");
	$node->becomes('SELECT failing, dead FROM outbox.status', '1|1', 'shows as both');
	like($node->sql(trace_of('twice')), qr/^retrying.*\npending\|event $id/, 'holds its entity');
	$node->sql("SELECT outbox_skip('s', '$id')");
	$node->drain;
	is_deeply($hook->data, ['good'], 'and can be skipped');
};

scenario $node, 'an open transaction' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $open = $node->begin;
	$_->emit('b', 1) for $open, $node;
	my $pid = $open->pid;
	$node->becomes(trace_of('b'), "pending|the open transaction of process $pid", 'is named');
	$open->sql("PREPARE TRANSACTION 'xa-1'");
	$node->becomes(trace_of('b'), "pending|prepared transaction 'xa-1'", 'also once prepared');
	$node->sql("COMMIT PREPARED 'xa-1'");
	$node->becomes(trace_of('b'), "delivered|\ndelivered|", 'until it ends');
};

scenario $node, 'a restored event' => sub ($hook) {
	$node->sql('CREATE DATABASE source');
	my $source = $node->session('source');
	$source->sql('CREATE EXTENSION outbox');
	$source->emit('r', 1);
	$source->disconnect;
	$node->sql('CREATE DATABASE copy TEMPLATE source');

	my $copy = $node->session('copy');
	$copy->subscribe('s', $hook->url, since => '-infinity');
	$copy->emit('r', 2);
	$copy->drain;
	is($copy->sql(trace_of('r')), "not_subscribed|\ndelivered|",
		"is not for the copy's subscriber");
};

scenario $node, 'the subscriber' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->sql("SELECT outbox_pause('s')");
	$node->emit(881, 1);
	$node->becomes(trace_of(881), qr/^pending\|outbox_resume.*paused$/, 'is paused');
	is($node->sql('SELECT count(*) FROM outbox_trace(entity => 881)'), 1, 'a number is an entity');
	$hook->answer(410);
	$node->sql("SELECT outbox_resume('s')");
	$node->becomes(trace_of(881), qr/\|outbox_resume.*410$/, 'is disabled');
	$hook->answer({ status => 429, headers => { 'retry-after' => 600 } });
	$node->sql("SELECT outbox_resume('s')");
	$node->becomes('SELECT state FROM outbox.status', 'backing_off', 'asks for a rest');
	$node->emit(882, 1);
	$node->becomes(trace_of(882), qr/^pending\|.*recover: .*429/, 'which other entities wait for');
	$node->configure('outbox.enabled' => 'off');
	$node->becomes(trace_of(882), qr/^pending\|a relay: outbox.enabled/, 'has no relay');
	is($node->sqlstate("SELECT outbox_ping('s')"), '55000', 'and then no ping is sent either');
	$node->configure('outbox.enabled' => 'on');
};

scenario $node, 'outbox_ping' => sub ($hook) {
	my $secret = $node->subscribe('s', $hook->url, timeout => '1min', headers => '{"X-Key": "k"}');
	my $ping = "SELECT status, duration > '0', error FROM outbox_ping('s')";
	$node->sql("SELECT outbox_pause('s')");
	is($node->sql($ping), '200|t|', 'reports success, also while paused');
	my ($request) = $hook->requests;
	ok($request->signed_by($secret), 'is signed');
	is( "$request->{headers}{'x-key'} $request->{events}[0]{type}",
		'k outbox.ping',
		'and recognisable');

	$hook->answer(410);
	is($node->sql($ping), '410|t|HTTP status 410', 'reports a refusal');
	is($node->sql('SELECT backlog, delivered, last_error FROM outbox.status'),
		'0|0|', 'and leaves no mark');

	$hook->answer({ hold => 1 });
	my $caller = $node->session->launch($ping);
	$hook->wait_for_requests(3);
	$node->sql('SELECT pg_cancel_backend($1)', $caller->pid);
	is($caller->outcome, '57014', 'can be cancelled');
	$node->sql("UPDATE outbox.subscriber SET timeout = '50ms'");
	like($caller->sql($ping), qr/^\|t\|.*time/i, 'reports a timeout');
	$hook->stop;
	like($caller->sql($ping), qr/^\|t\|.*connect/i, 'and a closed port');
};

scenario $node, 'outbox_wait' => sub ($hook) {
	$node->subscribe($_, $hook->url("/$_")) for qw(5s stuck);
	$node->sql("SELECT outbox_pause('stuck')");
	$node->emit('w', 1);
	is($node->sql("SELECT outbox_wait('5s')"), 't', 'a first argument is a name');
	$node->sqlstate("SELECT outbox_wait('9s')");
	like($node->db->message, qr/HINT:.*timeout =>/, 'which the error explains');
	is($node->sql("SELECT outbox_wait(timeout => '10ms')"), 'f', 'a timeout alone waits for all');
	is($node->sql("SELECT outbox_wait(interval '10ms')"), 'f', 'also by its type');
	is($node->sql("SELECT outbox_wait('stuck', '0')"), 'f', 'and may be zero');
	is($node->sql('SELECT outbox_wait(name => $1, timeout => $2)', '5s', '1min'),
		't', 'parameters work');

	my $caller = $node->session;
	$caller->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT outbox_emit('test', 'own', '0')");
	$caller->launch("SELECT outbox_wait('stuck', '1min')");
	$node->sql("SELECT outbox_resume('stuck')");
	is($caller->finish->[0][0],
		't', 'it sees past its snapshot, and does not wait for its own events');
	$caller->sql('ROLLBACK');
};

done_testing;
