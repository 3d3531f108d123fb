# Requests that hang keep their sockets and their memory, and must leave some for the others.
use Outbox::Test;

my $node = Outbox::Cluster->new(start => 0);
$node->run('sh', '-c', 'ulimit -n 512 && exec pg_ctl start -l server.log');
$node->sql('CREATE EXTENSION outbox');

sub emit_sized ($count, $entity, $topic, $bytes)
{
	return $node->sql(
		"SELECT count(outbox_emit('$topic', $entity, to_jsonb(repeat('x', $bytes))))
		 FROM generate_series(1, $count) i");
}

sub crowd ($hook, $count)
{
	return $node->sql(
		"SELECT count(outbox_subscribe('s' || i, \$1, '{crowd}', timeout => '5min'))
		 FROM generate_series(1, $count) i", $hook->url('/crowd'));
}

sub only_good ($request) { return { hold => $request->entity ne 'good' } }

scenario $node, 'a large event that hangs' => sub ($hook) {
	$node->subscribe('s', $hook->url, timeout => '5min');
	$hook->answer(\&only_good);
	emit_sized(1, "'bad'", 'test', 9_000_000);
	$hook->wait_for_requests(1);
	$node->emit('good', 1);
	$hook->wait_for(1);
	is($hook->held, 1, 'lets a small one by');
};

scenario $node, 'hanging subscribers with large events' => sub ($hook) {
	crowd($hook, 2);
	$node->subscribe('s', $hook->url('/s'), topics => '{test}', timeout => '5min');
	$hook->answer({ hold => 1 });
	emit_sized(30, 'i', 'crowd', 1_100_000);
	$hook->wait_for_requests(16);
	emit_sized(8, 'i', 'test', 40_000);
	$hook->wait_for_requests(8, '/s');
	cmp_ok($hook->requests('/crowd'),
		'<', 32, 'leave another the memory for several requests at once');
};

scenario $node, 'more hanging subscribers than sockets' => sub ($hook) {
	crowd($hook, 200);
	$node->subscribe('s', $hook->url('/s'), topics => '{test}', timeout => '5min');
	$hook->answer(\&only_good);
	$node->emit('good', 1);
	$hook->wait_for(1);
	$node->emit('bad', 2, 'crowd');
	$hook->wait_for_requests(90, '/crowd');
	$node->emit('good', 3);
	$hook->wait_for(2);
	cmp_ok($hook->held, '<', 200, 'leave a socket for one that has been answering');

	$node->emit('bad', 4);
	$hook->wait_for_requests(3, '/s');
	$node->emit('good', 5);
	$hook->wait_for(3);
	is_deeply($hook->data, [ 1, 3, 5 ], 'and a second while its own request hangs');
	$node->becomes(
		"SELECT count(*) > 0 FROM outbox.status WHERE state = 'waiting' AND waiting_for LIKE 'a connection%'",
		't',
		'the status of those that have none says so');
};

SKIP:
{
	skip "needs Linux's /proc, and a high hard limit", 1
	  unless -e "/proc/$$/limits" && `sh -c 'ulimit -Hn'` =~ /\d{5}|unlimited/;
	$node->stop;
	$node->run('sh', '-c', 'ulimit -Sn 1024 && exec pg_ctl start -l server.log');
	my $limits = "SELECT pg_read_file('/proc/' || pid || '/limits') FROM pg_stat_activity
	              WHERE backend_type = 'outbox relay' AND datname = 'postgres'";
	$node->session->emit('a', 1);
	$node->becomes($limits, qr/open files +12416 /, 'the relay raises a soft limit of open files');
}

done_testing;
