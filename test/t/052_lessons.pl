# What a relay has learned of a receiver outlives it.
use Outbox::Test;

my $node = Outbox::Cluster->new;
my $hook = Outbox::Receiver->new(answer => 429);

$node->subscribe('s', $hook->url);
$node->emit_many(20, 'i');
$node->becomes('SELECT gap > 0 FROM outbox.progress', 't', 'a rate limit is stored');

# It stands for an hour between requests, which no new relay would choose by itself.
$node->configure('outbox.enabled' => 'off');
wait_until('the relay to leave',
	sub { !$node->sql(q(SELECT 1 FROM pg_stat_activity WHERE backend_type = 'outbox relay')) });
$node->sql('UPDATE outbox.progress SET gap = 3600e6');
$hook->forget->answer({ delay => 0.2 });
$node->subscribe('other', $hook->url('/other'), topics => '{other}');
$node->configure('outbox.enabled' => 'on');
$node->emit('a', 1, 'other');
$node->drain('other');
is(scalar $hook->requests('/'), 0, 'and the next relay keeps to it');

$node->sql(q(SELECT outbox_retry('s')));
$node->drain;
is($hook->events('/'), 21, 'until an operator steps in');
is($node->sql('SELECT bool_and(latency >= 200000), max(gap) FROM outbox.progress'),
	't|', 'a long reply time is stored too');

done_testing;
