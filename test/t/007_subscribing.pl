# No gaps: a subscriber gets every event that commits with or after its subscription.
use Outbox::Test;

my $node = Outbox::Cluster->new;

scenario $node, 'events of the subscribing transaction' => sub ($hook) {
	my $migration = $node->begin;
	$migration->emit('a', 'before');
	$migration->subscribe('s', $hook->url);
	$migration->emit('a', 'after');
	$migration->sql('COMMIT');
	$node->drain;
	is_deeply($hook->data, [qw(before after)], 'are sent, from before the call too');
};

for my $isolation ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	scenario $node, "events that are open at a subscription under $isolation" => sub ($hook) {
		$node->subscribe('old', $hook->url('/old'));
		my $migration = $node->session;
		$migration->sql("BEGIN ISOLATION LEVEL $isolation; SELECT 1");

		my ($open, $prepared, $aborted) = map { $node->begin } 1 .. 3;
		$open->emit('a', 'open');
		$aborted->emit('a', 'ghost');
		$prepared->emit('a', 'prepared');
		$prepared->sql("PREPARE TRANSACTION 'p'");
		$node->emit('b', 'committed');
		$hook->wait_for(1, '/old');

		$migration->subscribe('new', $hook->url('/new'));
		$migration->sql('COMMIT');
		$node->emit('a', 'later');
		$node->sql("COMMIT PREPARED 'p'");
		$aborted->sql('ROLLBACK');
		$open->sql('COMMIT');
		$node->drain;
		is_deeply([ grep { $_ ne 'committed' } @{ $hook->data('/new') } ],
			[qw(open prepared later)], 'are sent if they commit');
	};
}

scenario $node, 'a subscription that commits late' => sub ($hook) {
	$node->subscribe('old', $hook->url('/old'));
	my ($migration, $writer) = map { $node->begin } 1 .. 2;
	$migration->subscribe('new', $hook->url('/new'));
	$migration->emit('a', 'with');
	$writer->emit('a', 'after');
	$node->emit_many(100, "'b'");
	$hook->wait_for(100, '/old');

	$migration->sql('COMMIT');
	$writer->sql('COMMIT');
	$node->drain;
	is_deeply([ map { $_->{data} } grep { $_->{entity} eq 'a' } $hook->events('/new') ],
		[qw(with after)], 'gets events that the relay had already passed');
};

scenario $node, 'a prepared subscription' => sub ($hook) {
	my $migration = $node->begin;
	$migration->subscribe('s', $hook->url);
	$migration->emit('a', 'with');
	$migration->sql("PREPARE TRANSACTION 'p'");
	$node->restart;

	$node->sql("COMMIT PREPARED 'p'");
	$hook->wait_for(1);
	is_deeply($hook->data, ['with'], 'starts the relay when another session commits it');
};

scenario $node, 'subscribing again and again beside busy writers' => sub ($hook) {
	my @writers = map { $node->session } 1 .. 4;
	my %expected;
	for my $round (1 .. 12)
	{
		# These four commit after the subscription; it is a race whether they emit before it.
		$_->launch("BEGIN; SELECT outbox_emit('test', pg_backend_pid(), '$round')") for @writers;
		$node->subscribe("s$round", $hook->url("/$round"));
		$_->finish, $_->sql('COMMIT') for @writers;
		$expected{"/$_"} += @writers for 1 .. $round;
	}
	$node->drain;
	is_deeply({ map { $_ => scalar $hook->events($_) } keys %expected },
		\%expected, 'each gets all its events');
	$hook->in_order('in order');
};

done_testing;
