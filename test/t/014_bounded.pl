# The relay's memory does not grow with the backlog, and it keeps nothing open while it waits.
use Outbox::Test;

my $node =
  Outbox::Cluster->new(
	settings => { autovacuum => 'off', 'outbox.tenant_networks' => '127.0.0.1' });

sub process_status ($pid, $field)
{
	open my $status, '<', "/proc/$pid/status" or die "/proc/$pid/status: $!";
	my ($value) = map { /^$field:\s+(\d+)/ } <$status>;
	close $status;
	return $value;
}

sub needs_memory_figures ()
{
	plan skip_all => "needs Linux's /proc" unless -e "/proc/$$/status";
	plan skip_all => 'a sanitizer has its own memory' if ($ENV{COPT} // '') =~ /sanitize/;
	return;
}

scenario $node, 'during a request' => sub ($hook) {
	$node->subscribe('s', $hook->url, timeout => '5min');
	$hook->answer({ hold => 1 });
	$node->emit('a', 1);
	$hook->wait_for_requests(1);

	my $relay = $node->relay_pid;
	$node->becomes(
		"SELECT xact_start, backend_xid, backend_xmin FROM pg_stat_activity WHERE pid = $relay",
		'||', 'the relay has no transaction or snapshot');
	$node->becomes("SELECT count(*) FROM pg_locks WHERE pid = $relay AND locktype <> 'advisory'",
		0, 'and no lock');
	$node->sql('VACUUM FULL outbox.event');
	is($hook->held, 1, 'so the table can be rewritten meanwhile');
};

scenario $node, 'with nothing to send' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->emit('a', 1);
	$node->drain;

	my $position = 'SELECT pg_current_wal_insert_lsn()';
	ok( wait_until(
			'two quiet seconds',
			sub { my $before = $node->sql($position); pause(2); $node->sql($position) eq $before }),
		'the relay writes nothing');
};

my %backlogs = (
	'behind a receiver that is down' => [ 503, 'i' ],
	'behind one failing entity' => [ 500, "'bad'" ]);

for my $backlog (sort keys %backlogs)
{
	scenario $node, "half a million events $backlog" => sub ($hook) {
		needs_memory_figures();

		my ($status, $entity) = @{ $backlogs{$backlog} };
		$node->subscribe('s', $hook->url('/s'), topics => '{test}');
		$node->subscribe('marker', $hook->url('/marker'), topics => '{marker}');
		$hook->answer(sub ($request) { $request->{path} eq '/s' ? $status : 200 });
		$node->emit_many(500_000, $entity);
		$node->emit('marker', 1, 'marker');
		$hook->wait_for(1);
		$hook->wait_for_requests($hook->requests('/s') + 1, '/s');
		cmp_ok(process_status($node->relay_pid, 'RssAnon'), '<', 64 * 1024, 'take under 64 MB');
	};
}

scenario $node, '200 MB of payloads behind a receiver that hangs' => sub ($hook) {
	needs_memory_figures();

	$node->subscribe('s', $hook->url, timeout => '5min');
	$hook->answer({ hold => 1 });
	$node->sql(
		"SELECT count(outbox_emit('test', i, to_jsonb(repeat('x', 1000000))))
		 FROM generate_series(1, 200) i");
	$hook->wait_for_requests(4);
	pause(1);
	cmp_ok(process_status($node->relay_pid, 'RssAnon'), '<', 64 * 1024, 'take under 64 MB');
};

subtest '50,000 tenants that subscribe in one call' => sub {
	needs_memory_figures();

	$node->restart;
	$node->sql(
		"SELECT count(outbox_subscribe(i::text, 'http://127.0.0.1:1/', tenant => i::text))
		 FROM generate_series(1, 50000) i");
	my $relay = $node->relay_pid;
	$node->becomes('SELECT count(*) FROM outbox.change', 0, 'join');
	cmp_ok(process_status($relay, 'RssAnon'), '<', 75 * 1024, 'and take under 75 MB');
};

done_testing;
