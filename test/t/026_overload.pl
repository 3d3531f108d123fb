# A receiver that limits its rate, or has few workers, gets every event once.
use Outbox::Test;

use IO::Socket::INET;
use List::Util qw(min);

my $node = Outbox::Cluster->new;

# A token bucket that answers 429, with no Retry-After.
sub limiter ($rate)
{
	my ($tokens, $filled_at) = ($rate / 4, now());
	return sub ($request) {
		$tokens = min($rate / 4, $tokens + $rate * ($request->{at} - $filled_at));
		$filled_at = $request->{at};
		return 429 if $tokens < 1;
		$tokens--;
		return 200;
	};
}

scenario $node, 'a rate limiter' => sub ($hook) {
	$node->subscribe('s', $hook->url, max_attempts => 1);
	$hook->answer(limiter(100));
	$node->emit_many(300, 'i % 50');
	$node->drain;
	is($hook->events, 300, 'makes no dead letter');

	my $rejections = $hook->requests - $hook->accepted;
	cmp_ok($rejections, '<', 150, "and has to reject few requests: $rejections");
	$hook->in_order('order is kept');
};

scenario $node, 'a 429 for a batch' => sub ($hook) {
	my $rejections = 0;
	$node->subscribe('s', $hook->url, batch_size => 20, max_attempts => 1);
	$hook->answer(sub ($) { $rejections++ < 3 ? 429 : 200 });
	$node->emit_many(40, "'a'");
	$node->drain;
	is_deeply(
		[ map { scalar @{ $_->{events} } } $hook->requests ],
		[ (20) x 5 ],
		'does not split it');
	is_deeply($hook->data, [ 1 .. 40 ], 'and every event arrives');
};

scenario $node, 'two workers, whose queue is longer than the timeout' => sub ($hook) {
	my @free_at = (0, 0);
	$node->subscribe('s', $hook->url, timeout => '3s');
	$hook->answer(
		sub ($request) {
			my $start = shift @free_at;
			push @free_at, 1 + ($start > now() ? $start : now());
			return { delay => $free_at[-1] - now() };
		});
	$node->emit_many(10, 'i');
	$node->drain;
	is($hook->requests, 10, 'get each event once');
};

# Like Python's http.server, it accepts a connection only when it has done with the one before.
sub serve_one_at_a_time ($hook, $listener)
{
	$hook->_accept(scalar $listener->accept // return) unless $hook->open_connections;
	return;
}

for my $keeps (0, 1)
{
	my $name = 'a single-threaded server that ' . ($keeps ? 'keeps' : 'closes') . ' connections';
	scenario $node, $name => sub ($hook) {
		my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 5, Blocking => 0);
		my $server = AE::timer 0, 0.002, sub { serve_one_at_a_time($hook, $listener) };

		$hook->answer($keeps ? 200 : { close => 1, headers => { connection => 'close' } });
		$node->subscribe('s', 'http://127.0.0.1:' . $listener->sockport);
		$node->emit_many(18, 'i % 6');
		$node->drain;
		is($hook->requests, 18, 'gets each event once');
		is($node->sql('SELECT last_error FROM outbox.status'), '', 'and no request times out');
		$hook->in_order('in order');
	};
}

done_testing;
