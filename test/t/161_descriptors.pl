# 200 slow subscribers want far more sockets than ulimit -n 1024 allows.
use Outbox::Test;

use List::Util qw(uniq);

my $node = Outbox::Cluster->new(start => 0);
$node->run('sh', '-c', 'ulimit -n 1024 && exec pg_ctl start -l server.log');
$node->sql('CREATE EXTENSION outbox');

my $slow = Outbox::Receiver->new(answer => { delay => 0.2 });
my $quick = Outbox::Receiver->new;
$node->sql(
	q(SELECT outbox_subscribe('slow ' || i, $1 || i, '{test}', timeout => '5min') FROM generate_series(1, 200) i),
	$slow->url);
$node->subscribe('quick', $quick->url, topics => '{quick}');

$node->emit_many(20, 'i');
wait_until(
	'all to have answered',
	sub {
		uniq(map { $_->{path} } $slow->accepted) == 200;
	});
$slow->answer({ hold => 1 });
$node->emit_many(5, "'late ' || i");
wait_until('200 hanging requests', sub { $slow->held >= 200 });

$node->emit_many(100, 'i', 'quick');
$quick->wait_for(100);
pass('a quick subscriber is served while the slow ones hang');

$slow->answer(200)->release;
$node->drain;
is($slow->events, 5000, 'the slow ones get everything');
is($slow->requests, 5000, 'once');
is($node->sql('SELECT string_agg(DISTINCT last_error, $1) FROM outbox.status', "\n"),
	'', 'no request has failed');
unlike(
	$node->log_text,
	qr/out of file descriptors|Too many open files/,
	'nor has the server run out');

done_testing;
